package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/config"
)

const expiresSoon = 14 * 24 * time.Hour

func (c *check) expiry(setting string, at time.Time, remedy string) {
	if left := at.Sub(c.Now()); left < expiresSoon {
		tense := map[bool]string{true: "expired", false: "expires"}[left < 0]
		c.fault(fmt.Sprintf("the certificate in %s %s at %s", setting, tense, at.Format(time.RFC3339)), remedy)
	}
}

// certificates judges what a running gateway presents, which need not be what doctor finds in the files.
func (c *check) certificates(context.Context) string {
	for _, served := range c.running.GetCertificates() {
		if problem := served.GetProblem(); problem != "" {
			c.fault(problem, "put a whole, valid certificate and its key in the files, where the gateway's user can read them")
		}
		setting, expires := served.GetSetting(), served.GetExpires().AsTime()
		judged := func(file config.Certificate) bool { return file.Setting == setting && file.Expires.Equal(expires) }
		if !slices.ContainsFunc(c.inFiles, judged) {
			c.expiry(setting, expires, "renew the files that the gateway reads; if systemd passes them as credentials, restart it too")
		}
	}
	return ""
}
