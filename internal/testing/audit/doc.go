// Package audit tests that bills are fair both ways, on seeded fleets whose true traffic is known. It holds only tests.
//
// A fault must not charge a device that owes nothing, and a wrong clock must not excuse one that owes a lot.
// Each of 30 honest behaviours and 13 wrong clocks is billed as deltas, as spread deltas and as counters,
// by the code behind meterd rate. TestField is a second audit, of 139 cells under the default settings, with tighter bounds.
//
// The first audit's bounds:
//
//   - 20 devices that use 60–95% of the allowance for an hour: pay at most 2 CNY together; 15 for deltas that are not
//     spread, which a minute's edge cuts unevenly.
//   - 20 devices with bursts over the allowance: pay 85–105% of what they owe.
//   - One that uses 600 MB a minute for four hours, on a wrong clock: pays 85–102% of what it owes.
//
// Bytes must be exact, except that counters which restart may lose 1%. Devices that report once a minute or less often are
// held only to the first bound, and only where their usage is spread.
//
// A cell of the field audit holds if its four quiet devices pay nothing, its four heavy ones pay 95–102% of what they owe,
// and its bytes are exact, apart from what a reset hid. On each seed at least 115 cells must hold, none may bill a byte
// that was not used, and all quiet devices must pay under 200 CNY. The last two bounds leave out a last reading that rises
// by 270 MB, since a spike and a true burst send the same input.
//
// To see the figures of one seed:
//
//	SEED=7 go test -v ./internal/testing/audit
//	SEED=7 go test -v ./internal/testing/audit -run TestField/behind_live
package audit
