package format

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThousandsMarksOnlyTheWholePart(t *testing.T) {
	for number, want := range map[string]string{"": "", "999": "999", "-123.4567": "-123.4567", "1000": "1,000", "-1234567.50": "-1,234,567.50"} {
		require.Equal(t, want, Thousands(number))
	}
}

func TestCSVTextIsNeverAFormula(t *testing.T) {
	for text, want := range map[string]string{"": "", " ": " ", "cam-1": "cam-1", "=1+1": "'=1+1", "\t @a": "'\t @a", "-1": "'-1", "+1": "'+1"} {
		require.Equal(t, want, CSVText(text))
	}
}

func TestASpreadsheetKeepsTextAsItIs(t *testing.T) {
	for _, value := range []string{
		"89860123456789012345", "007", "+4917012345678", "-1", "1e5", "12E3", "1.10", "1,5", "10.0.0.1", "50%", "$5", "(5)", "１２３", " 7 ",
		"2026-03", "2026-03-0001", "1/2", "12:30", "9 pm", "MAR-1", "Sept2", "1. März", "3月1日", "2026-03-01T10:00:00", "TRUE", "false",
	} {
		require.Equal(t, `="`+value+`"`, SpreadsheetText(value))
	}
	for _, text := range []string{"", "cam-1", "gw-1.1.42", "冷链物流", "May", "12 Main Street", "12\nMain Street", `1"2`} {
		require.Equal(t, text, SpreadsheetText(text))
	}
	for _, formula := range []string{"=1+1", `="1"`, `-1"&cmd()&"`, "@1", "+SUM(1)", "-" + strings.Repeat("1", maxFormulaText)} {
		require.Equal(t, "'"+formula, SpreadsheetText(formula))
	}
}
