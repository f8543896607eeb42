package timeline

// FollowBoot carries the usual delay over to a new boot whose clock has kept its time, so that its heartbeats need not wait.
func (t *Timeline[B]) FollowBoot(m Mark) {
	if t.Usual.Boot != m.Boot && len(t.Waiting) == 0 && abs(t.Usual.Millis-m.delay()) <= Tolerance {
		t.Usual.Boot = m.Boot
	}
}
