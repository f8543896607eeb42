package sheet

import "golang.org/x/text/transform"

// formulaCells turns a CSV cell such as ="007" into the quoted cell "007". An export writes the formula to keep a
// spreadsheet from taking an id for a number. encoding/csv would take it only with LazyQuotes, under which a quote
// that is never closed swallows the rows after it without a word.
type formulaCells struct{ quoted bool }

func (f *formulaCells) Reset() { f.quoted = false }

func (f *formulaCells) Transform(dst, src []byte, atEOF bool) (written, read int, _ error) {
	for ; read < len(src); read++ {
		c, last := src[read], read == len(src)-1
		switch {
		case written == len(dst):
			return written, read, transform.ErrShortDst
		case c == '"':
			f.quoted = !f.quoted
		case c != '=' || f.quoted:
		case last && !atEOF:
			return written, read, transform.ErrShortSrc
		case !last && src[read+1] == '"':
			continue
		}
		dst[written] = c
		written++
	}
	return written, read, nil
}
