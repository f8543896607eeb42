// Package crashsim tests the five promises by deterministic simulation. It holds only tests.
//
// The real listener's protocol, decoder, task, billing function, checkpoint store, ledger, uploader, recovery
// and central run in a testing/synctest bubble, on a simulated clock, broker, disk and network. One seed draws
// every fault. Only the wiring of package gateway, the listener's sockets and the calls to NATS are stood in for.
// A model that shares no code with billing then checks what came out.
//
// On every other seed the gateway starts with 2, 7 and 1 subtasks in turn. On two seeds in seven, a client takes the
// broker's place, and speaks MQTT 3.1.1 or 5, at QoS 1 or 2, to the listener's real protocol code. It forgets a heartbeat
// once that is answered, sends the rest again after a reconnect, and drops them if it is told that its session is gone.
// Each seed meters three to eleven devices through 13 minutes of faults, with the default billing.spread. On three seeds in
// 13, a counter and a sender of deltas report only every 20 to 150 s.
//
// The faults:
//
//   - Devices and broker: Retries, wrong clocks, clock steps, reboots, counters that return after weeks, backlogs that
//     drain behind live heartbeats, malformed payloads, outages, lost acknowledgements.
//   - The listener's client: Broken and half-open connections, packets in pieces, new sessions, a session that is lost with
//     the disk.
//   - Gateway: A power cut at any write, also while starting; write errors, failed checkpoints, clean stops, clock steps, a
//     stale clock at boot, tariff reloads, a lost disk, a power cut during recover.
//   - Network: Outages; lost and overtaken messages, fetches and answers; lost and repeated receipts; a lost stream.
//   - Central: A power cut at any write, write errors, lost acknowledgements to the stream, a lost disk.
//
// The model knows only what was sent and what was shown. It finds the very heartbeats behind each entry, prices each minute
// itself, and checks where each heartbeat was billed; in runs with a clock step, a lost disk or a fault before the devices
// are known, it checks how many a minute holds. For counters and spread deltas it checks the bytes in all, and in each
// minute, less those withdrawn. It allows the exceptions that docs/guarantees.md lists.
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
