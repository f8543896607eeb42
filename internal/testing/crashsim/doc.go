// Package crashsim tests the five promises by deterministic simulation. It holds only tests.
//
// The real listener's protocol, decoder, task, billing function, checkpoint store, ledger, uploader, recovery
// and central run in a testing/synctest bubble, on a simulated clock, broker, disk and network. One seed draws
// every fault. Only the wiring of package gateway, the listener's sockets and the calls to NATS are stood in for.
// A model that shares no code with billing then checks what came out.
//
// A seed replays because the simulation never lets two goroutines race:
//
//  1. The world runs one event at a time, and waits for all else to block before the next.
//  2. Each access to the disk waits a random number of nanoseconds, so it has its instant to itself.
//  3. Each goroutine draws from a generator of its own, and reaches the world only by posting an event.
//
// To run 500 seeds from 2000 on, and list all that fail:
//
//	make soak FIRST=2000 SEEDS=500
//
// To replay a seed, with its trace:
//
//	SEED=123 go test -v -run TestSeeds ./internal/testing/crashsim
package crashsim
