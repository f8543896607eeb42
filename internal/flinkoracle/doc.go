// Package flinkoracle runs one job on package keyed and on Apache Flink, over the same seeded
// input, and demands the same output. It holds only a test, which make flink runs.
package flinkoracle
