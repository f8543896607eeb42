package format

import (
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
