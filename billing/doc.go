// Package billing turns heartbeats into ledger entries. It does no I/O and reads no clock:
// [Meter] is a process function for package keyed, and [History] is its only view of the past.
// docs/billing.md gives the rules that an operator needs, and the sections below add the details.
//
// A heartbeat goes through five steps:
//
//  1. identity.go: is it a retry?
//  2. place.go, with package timeline: at which instant is it billed?
//  3. usage.go, with package counter: how many bytes does it stand for?
//  4. spread.go and spread_deltas.go: over what time did they pass, and what is each window's share?
//  5. windows.go: add them up, and price each window when it closes.
//
// Instants held as integers are Unix milliseconds.
//
// # Retries
//
// Once a minute's evidence is gone, the gateway still knows the runs, or ranges, of timestamps that it billed for each
// device. A heartbeat inside a run may have been billed, so it is rejected. There are three exceptions: it has a new
// boot_id; the device's clock stands still; or such heartbeats have kept pace with real time for over 3 s, as they do after
// a reboot that reset the clock. In the last case the first heartbeat is still rejected. When a device has over 32 runs,
// the nearest two of one boot are merged.
//
// # Late heartbeats
//
//   - A device's usual delay is arrival minus timestamp, as it last held for a whole window. A heartbeat is on time if its
//     delay is within 3 s of that.
//   - The usual delay follows drift and clock steps, but not a draining queue. A heartbeat that comes in a queue
//     behind a late one is late too. On a clock that stands still, on time means over 3 s from both neighbours.
//   - Late heartbeats wait for one that is on time, for three silent windows, or for 15 windows in all. A new device that
//     shows no backlog does not wait. A long backlog is placed in pieces as it comes, so that memory stays bounded.
//   - Late heartbeats keep the order of arrival, and live ones go after the backlog that they passed. A backlog is sorted by
//     timestamp instead, within each boot, if the clock agrees before and after them, if a third of them go backwards, or if
//     sorting gives one rhythm that is no faster than the device's. A single timestamp that lies outside its two neighbours
//     moves no other heartbeat.
//   - The time between two heartbeats is unknown after a new boot, on a clock that stands or falls, or if it is over
//     billing.max_backlog. Such spaces take up whatever time is left over.
//   - If the heartbeats do not fit the silence, the longest spaces shrink first. None is placed past its own arrival, or
//     over billing.max_backlog before it. A fast clock is thereby billed in real time: its entries are flagged fast_clock,
//     and the log names the device once.
//   - A straggler, a heartbeat that newer ones overtook, goes into the gap that it left. When a device has over 16 gaps, the
//     nearest two are merged. A merged gap is unsure, and so is one in which the clock began again. An unsure gap takes
//     only heartbeats that fit nowhere else, and none whose series continues into timestamps that were already heard.
//   - If a late report was mistaken for a punctual one, the next punctual report seems early. Its usage is still spread over
//     the interval that both its timestamps and the device's rhythm show, in minutes with allowances of their own. So that
//     a wrong clock cannot exploit this, a device gains at most one interval in all, plus up to 15 windows that its late
//     reports left unused. Of a long interval it gains 60 windows or half, whichever is more. A device that stays over
//     twice the allowance gains nothing unless a whole window is lacking.
//   - Some queues are stamped as they are sent. So a burst that ends a silence is that silence's backlog, whatever its
//     timestamps say, if it has from half to 1.5 times the heartbeats that the device's rhythm lacks. A burst's heartbeats
//     are at most three quarters of that rhythm apart, and at most a quarter of a window; the first heartbeat after a
//     silence waits that long. On a clock that stands, a device's first backlog of six or more takes the rhythm that
//     follows it.
//
// A backlog may cover more time than the gateway saw pass only if it begins within 15 windows of the device's first
// heartbeat, or of a gateway's start or clock step while that device's clock was not running fast. The backlog then gets
// minutes with allowances of their own, flagged clock_step. That covers a new device's queue, and a gateway that resumes on
// a stale clock. It also means that a fast clock can excuse its first 15 windows. A backlog that still drains after those
// waits up to 60 more, and keeps its spacing if its timestamps end within a window of the gateway's time.
//
// # Counters
//
// A rise is in line if the device could have used it: it is no faster than billing.counter_pace (100 MB a minute), or than
// four times the device's recent pace. A faster rise is a jump. With payload.counter_bits, a fall is in line too if it is
// such a rise read as a wrap, and the clock and boot_id show no reboot.
//
// Each kind of reading, and what it bills:
//
//   - All ones, in 32 or 64 bits. Bills nothing: the read failed.
//   - Late, older and lower, or from another time than the live readings around it. Bills nothing: they already hold its
//     bytes.
//   - Out of line, and the next returns to the old line. Bills nothing: it was a glitch.
//   - A jump, and the next goes on from it. Bills the rise, flagged counter_jump.
//   - A jump above billing.line_rate (10 Gbit/s for up plus down, taken over at least 10 s). Bills nothing: it is a new
//     baseline, and the log names the first such device.
//   - A jump from zero, and the counter then stands, or rises under a quarter as fast. Bills nothing: the modem had not
//     answered yet. If that is slow to come, the jump is billed meanwhile, and then withdrawn.
//   - A jump, stamped outside its two neighbours, and the next is lower. Bills nothing: it is from an earlier boot,
//     whatever time its timestamp claims.
//   - A return to the line before the latest jump. Bills the rise along that line; adjustments take the jump back, unless
//     there were several and their pace goes on.
//   - A fall, and the next goes on from it or falls again. Bills its value from zero if that fits a restart, else nothing;
//     flagged counter_restart.
//   - A fall, and the next passes the old level. That is a restart or a glitch. It is a restart, and bills its value from
//     zero, if that fits the recent pace better, and to within 1.5 times (4 times with a reboot, or after a restart). It is
//     also a restart if the rise between the two readings has the same pace as the rise after them.
//   - A leap back to the level before a fall. Bills only the excess over what was billed since; adjustments withdraw what
//     was billed too much, or else it comes off later rises. If the readings between were late ones, all usage since the
//     fall is spread evenly, for up to 1,440 windows.
//   - Higher, with a new boot_id. Bills the rise; or its value from zero, if the counter started again with an earlier
//     boot_id, stood at no more than one interval's usage, and that fits the recent pace better.
//
// A fall fits a restart if the device could have used its value. A counter that is kept in flash falls too, to what it last
// saved, so one of these must also hold:
//
//   - The value, or a lower reading that passed for late just before it, is at most two intervals' usage at the recent
//     pace.
//   - The value is at most an eighth of the old level, or three quarters if the counter's last fall was a restart.
//
// After a restart, a rise at the usual pace is no leap back, even if the clock is set just then. If a boot's highest
// readings were mistaken for late ones, the bytes that they added are billed when the counter falls at the next boot.
//
// A doubtful reading is believed if no other reading comes for three windows, or three of the device's own intervals. If the
// device only repeats the same value, it is believed after 15 windows.
//
// A minute's bill waits for the first reading past its end, or for three silent windows. Usage over a long absence is billed
// at up to 20,000 windows a second, so that it holds up no other device.
//
// # Spread deltas
//
//   - A delta covers the time since the previous delta was placed. After a silence, a delta of at most twice the previous one
//     covers only the usual interval, since the other reports were lost or come later. If only one report was missed, the
//     limit is 1.5 times the previous delta.
//   - A delta is spread no thinner than a twentieth of the allowance a minute. In a tariff with no allowance, the first
//     change of price stands in for it. The gateway's tariff decides; central never spreads a delta later.
//   - The first delta of a device, or of a new boot_id, is billed whole at once. When the second comes, adjustments spread
//     the first over an equal time before itself. If the first is over twice the second, and ends a known device's
//     silence, it covers the time that it would have taken at the second's pace, but no more than that silence.
//
// # What one device can cost
//
// A heartbeat may make an entry in its own window, and a rise in two more. Longer rises wait in the device's queue. The
// meter bills that queue window by window, so that all the device's counters share one entry in each. It first gathers the
// rises of several counters, until the device pauses for 3 s or a window has passed.
//
// Each window that the queue fills counts toward a quota of one billing.max_backlog of windows, and about 3% more. A device
// earns three windows back for each that passes. Past the quota the queue waits, which delays a bill and does not raise it.
// Each source of a device has a quota of its own; meterd rate sets none for bare payloads.
//
// The queue covers at most what is left of the quota, and one quota more. Its rises add up to at most twice
// billing.max_backlog and 368,640 windows, each counting 8 more than it has. A rise that does not fit is billed over as
// many windows as do, flagged estimated. Say a device sends two readings 29 days apart under a new counter name, again and
// again. About ten rises are spread over 29 days, and the rest are billed in their own minutes.
//
// # Holding back a closing
//
// A gateway is behind on a month while it holds usage that may land in it: late heartbeats that wait, a doubtful reading,
// an open window or a spread in progress. So that one device cannot put off a closing for ever, usage that is over 60
// windows old holds the gateway back for only 60 windows in all. The count starts again after a pause of 60 windows.
//
// A device holds the gateway back for longer in three cases: a spread within its quota is in progress; its backlog catches
// up ten times faster than time passes; or a doubtful reading waits for three of the device's intervals, up to 3 days.
// Usage that comes after a closing is carried over.
//
// # Subtasks
//
// The meter runs alone for new devices, and for heartbeats that wait or are spread, so those gain nothing from more
// subtasks.
//
// # After a lost disk
//
// A replacement gateway starts from a snapshot and the entries after it. It drops open usage that was billed since the
// snapshot. An entry names only the heartbeats of its own minute, and holds no counter's value, so some usage is in doubt.
// The customer then pays less.
//
// A device's last recovered minute with heartbeats, and any minute after it, may hold shares of a heartbeat that comes
// again. Those minutes' bytes are taken off, once, from usage that is spread over them, or from a delta that is older than
// the first to reach the replacement. For deltas that come every 15 s or faster, only entries without heartbeats count.
//
// A counter with recovered entries starts from a new baseline. A backlog behind that bills nothing, and neither does a
// rise from before those minutes. Where recovered minutes follow the last with heartbeats, nothing is added to them or
// between them.
package billing
