package ingest

import "github.com/tidwall/gjson"

// extractFlat is a short cut for the usual payload: one object of plain strings and whole numbers.
// It checks and reads that in one pass, where gjson takes two and parses each number as a float.
// It reports false for anything else, faulty or not, and leaves that to the general way.
func (d *decoder) extractFlat(text string, found *fields) bool {
	if len(text) < 2 || text[0] != '{' || text[len(text)-1] != '}' {
		return false
	}
	// The closing brace stops each scan that is not inside a string.
	for i := 1; ; i++ {
		start := skipSpaces(text, i)
		end := endOfPlainString(text, start)
		if end < 0 || text[end] != ':' {
			return false
		}
		key := text[start+1 : end-1]
		start = skipSpaces(text, end+1)
		kind := gjson.String
		if i = endOfPlainString(text, start); i < 0 {
			kind, i = gjson.Number, endOfWholeNumber(text, start)
		}
		if i < 0 || !d.keep(found, key, kind, text[start:i]) {
			return false
		}
		if text[i] != ',' {
			return i == len(text)-1
		}
	}
}

// keep reports false for a field that is given twice.
func (d *decoder) keep(found *fields, key string, kind gjson.Type, raw string) bool {
	for f := range found {
		if value := &found[f]; d.paths[f] == key && key != "" {
			if value.Raw != "" {
				return false
			}
			if value.Type, value.Raw = kind, raw; kind == gjson.String {
				value.Str = raw[1 : len(raw)-1]
			}
		}
	}
	return true
}

func skipSpaces(text string, i int) int {
	for text[i] == ' ' {
		i++
	}
	return i
}

// endOfPlainString returns the index past a string without escapes that starts at i, or -1.
func endOfPlainString(text string, i int) int {
	if text[i] != '"' {
		return -1
	}
	for i++; i < len(text) && text[i] >= ' ' && text[i] != '\\'; i++ {
		if text[i] == '"' {
			return i + 1
		}
	}
	return -1
}

// endOfWholeNumber returns the index past the digits that start at i, or -1.
func endOfWholeNumber(text string, start int) int {
	i := start
	for '0' <= text[i] && text[i] <= '9' {
		i++
	}
	if i == start || text[start] == '0' && i > start+1 {
		return -1
	}
	return i
}
