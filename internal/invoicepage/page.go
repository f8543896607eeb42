// Package invoicepage writes invoices as a page to print or send.
package invoicepage

import (
	"bufio"
	"cmp"
	_ "embed" // The page's template is in the binary.
	"html/template"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/format"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

//go:embed invoice.html
var invoiceSource string

var invoiceTemplate = sync.OnceValue(func() *template.Template {
	helpers := template.FuncMap{"count": humanize.Comma, "money": format.Thousands, "unowned": func() string { return "Devices that no one owns" }}
	return template.Must(template.New("invoices").Funcs(helpers).Parse(invoiceSource))
})

// invoiceView is what the page's template is given.
type invoiceView struct {
	*pb.ListInvoicesResponse
	zone *time.Location
}

// Local writes a time in the month's zone.
func (v invoiceView) Local(at *timestamppb.Timestamp) string {
	return strings.TrimSuffix(at.AsTime().In(v.zone).Format(time.DateTime), ":00")
}

// Month names the month by its last instant, since a change of zone may move its first into the month before.
func (v invoiceView) Month() string {
	return v.GetPeriodEnd().AsTime().Add(-time.Millisecond).In(v.zone).Format("January 2006")
}

// Write writes a month's invoices as one page that needs no other file.
func Write(out io.Writer, month *pb.ListInvoicesResponse) error {
	zone, err := books.ParseZone(month.GetTimeZone())
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(out)
	return cmp.Or(invoiceTemplate().Execute(buffered, invoiceView{month, zone}), buffered.Flush())
}
