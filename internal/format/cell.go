package format

import (
	"regexp"
	"strings"
	"unicode"
)

// CSVText keeps a spreadsheet from running text as a formula.
func CSVText(text string) string {
	if strings.IndexAny(strings.TrimLeftFunc(text, unicode.IsSpace), "=+-@") == 0 {
		return "'" + text
	}
	return text
}

// SpreadsheetText is [CSVText] that also keeps a spreadsheet from turning text into a value:
// 007 into 7, an ICCID into 8.98601E+19, or MAR-1 into a date.
func SpreadsheetText(text string) string {
	isValue := strings.ContainsFunc(text, unicode.IsDigit) && numberOrDate.MatchString(text) || truthValue.MatchString(text)
	if isValue && len(text) <= maxFormulaText {
		return `="` + text + `"`
	}
	return CSVText(text)
}

// maxFormulaText is the longest text that Excel takes in a formula.
const maxFormulaText = 255

// These err towards a match, which does no harm. Neither matches a quote, so the text cannot end the formula that holds it.
var (
	numberOrDate = regexp.MustCompile(`(?i)^(?:[\p{Nd}\p{Zs}\p{Sc}.,:/%()'+\-年月日时分秒]|\d[et]|(?:` + months + `)\pL*)+(?:[ap]m?)?$`)
	truthValue   = regexp.MustCompile(`(?i)^ *(?:true|false|wahr|falsch) *$`)
)

// months are the beginnings of their English and German names.
const months = "jan|feb|mar|mär|mrz|apr|may|mai|jun|jul|aug|sep|oct|okt|nov|dec|dez"
