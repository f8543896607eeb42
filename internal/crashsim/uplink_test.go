package crashsim

type uplink struct {
	centralDisk *disk
	heardOf     bool
}

func (s *simulation) connectUplink(string) func() { s.centralDisk = newDisk(); return func() {} }
func (s *simulation) setLink(bool)                {}
func (s *simulation) uploaded() bool              { return true }
func (s *simulation) auditCentral()               {}
func (s *simulation) strikeUplink()               {}
func (s *simulation) replaceGateway()             {}
func (g *process) startUplink()                   {}
