package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/config"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const expiresSoon = 14 * 24 * time.Hour

func (c *check) isExpiring(at time.Time) bool { return at.Sub(c.Now()) < expiresSoon }

func (c *check) expiry(setting string, at time.Time, remedy string) {
	if c.isExpiring(at) {
		tense := map[bool]string{true: "expired", false: "expires"}[at.Before(c.Now())]
		c.fault(fmt.Sprintf("the certificate in %s %s at %s", setting, tense, at.Format(time.RFC3339)), remedy)
	}
}

// certificates judges what a running server presents, which need not be what doctor finds in the files.
func (c *check) certificates(context.Context) string {
	inUse := slices.Concat(c.running.GetCertificates(), c.central.GetCertificates())
	for _, served := range inUse {
		if problem := served.GetProblem(); problem != "" {
			c.fault(problem, "put a whole, valid certificate and its key in the files, where meterd's user can read them")
		}
		setting, expires := served.GetSetting(), served.GetExpires().AsTime()
		judged := func(file config.Certificate) bool { return file.Setting == setting && file.Expires.Equal(expires) }
		if !slices.ContainsFunc(c.inFiles, judged) {
			c.expiry(setting, expires, "renew the files that meterd reads; if systemd passes them as credentials, restart it too")
		}
	}
	if len(inUse) == 0 || slices.ContainsFunc(inUse, func(served *pb.CertificateStatus) bool { return c.isExpiring(served.GetExpires().AsTime()) }) {
		return "" // The check of the settings may have reported it.
	}
	return fmt.Sprintf("%d are in use, and none expires within 14 days", len(inUse))
}
