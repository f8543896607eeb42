// Package flinkoracle runs the same jobs on package keyed and on Apache Flink: one to demand the same
// output, and one to compare their CPU time. It holds only tests, which make flink and make flink-bench run.
package flinkoracle
