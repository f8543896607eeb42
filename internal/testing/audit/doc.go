// Package audit tests that bills are fair both ways, on seeded fleets whose true traffic is known. It holds only tests.
//
// A fault must not charge a device that owes nothing, and a wrong clock must not excuse one that owes a lot.
// Each of 30 honest behaviours and 13 wrong clocks is billed as deltas, as spread deltas and as counters,
// by the code behind meterd rate. TestField is a second audit, of 139 cells under the default settings, with tighter bounds.
// To see the figures of one seed:
//
//	SEED=7 go test -v ./internal/testing/audit
//	SEED=7 go test -v ./internal/testing/audit -run TestField/behind_live
package audit
