package invoicepage

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/shopspring/decimal"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Working says in a few words of English how a line's amount comes about, for a table.
func Working(line *pb.InvoiceLine) string {
	switch {
	case line.GetPercent() != "":
		return line.GetPercent() + "% of " + line.GetBase()
	case line.GetDaysInMonth() > 0:
		return months(line.GetDays(), line.GetDaysInMonth()) + " × " + line.GetUnitPrice()
	case line.GetInvoiced() != "" && line.GetTariff() == "":
		return "a change to the discount of " + line.GetInvoiced()
	case line.GetInvoiced() != "":
		return "a change to the " + line.GetInvoiced() + " invoiced"
	case line.GetKind() == "usage":
		return usageWorking(line)
	}
	return line.GetText()
}

func usageWorking(line *pb.InvoiceLine) string {
	var tiers []string
	for _, tier := range line.GetTiers() {
		charged := megabytes(tier.GetBytes())
		if step := tier.GetIncrementBytes(); step > 0 {
			charged += " (in steps of " + megabytes(step) + ")"
		}
		tiers = append(tiers, charged+" × "+tier.GetPricePerMb())
	}
	var free string
	switch allowance := line.GetAllowanceBytes(); {
	case len(line.GetWindowPrices()) > 0:
		free = "priced for each window"
	case allowance > 0 && line.GetPooled():
		free = "a pool of " + megabytes(allowance) + " free"
	case allowance > 0 && line.GetDevices() == 1:
		free = megabytes(allowance) + " free"
	case allowance > 0:
		free = megabytes(allowance) + " free, counted for each device"
	}
	return strings.Trim(strings.Join(tiers, " + ")+", "+free, ", ")
}

func megabytes(bytes uint64) string { return decimal.NewFromUint64(bytes).Shift(-6).String() + " MB" }

// months writes days as whole months if they are, and otherwise as a fraction.
func months(days, daysInMonth int64) string {
	if days%daysInMonth == 0 {
		return strconv.FormatInt(days/daysInMonth, 10)
	}
	return fmt.Sprintf("%d/%d", days, daysInMonth)
}
