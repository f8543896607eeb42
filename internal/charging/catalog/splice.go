package catalog

import (
	"bytes"
	"io"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// splicer copies a TOML file with some parts replaced, from its start to its end. All else stays as it was typed, but that the copy is UTF-8.
type splicer struct {
	text, copy []byte
	// copied is how much of the text has been copied or replaced.
	copied  int
	lineEnd string
}

func newSplicer(toml io.Reader) (*splicer, error) {
	text, err := io.ReadAll(decoded(toml, MaxTOMLBytes))
	s := &splicer{text: text, lineEnd: "\n"}
	if bytes.Contains(text, []byte("\r\n")) {
		s.lineEnd = "\r\n"
	}
	return s, err
}

// replace gives the new text the file's own line ends. One that is put after a last line with no end starts a line of its own.
func (s *splicer) replace(start, end int, with string) {
	s.copy = append(s.copy, s.text[s.copied:start]...)
	if start == len(s.text) && with != "" && !bytes.HasSuffix(s.copy, []byte("\n")) {
		with = "\n" + with
	}
	s.copy, s.copied = append(s.copy, strings.ReplaceAll(with, "\n", s.lineEnd)...), end
}

func (s *splicer) append(text string) { s.replace(len(s.text), len(s.text), text) }

func (s *splicer) writeTo(out io.Writer) error {
	s.append("")
	_, err := out.Write(s.copy)
	return err
}

// expression is a pair or a table's header, and where it is in the text.
type expression struct {
	key      []string
	isHeader bool
	// start and end bound a pair, or a header's key. lineStart and lineEnd bound the whole lines that it is on.
	start, end, lineStart, lineEnd int
}

func (s *splicer) locate(n *unstable.Node) expression {
	e := expression{isHeader: n.Kind != unstable.KeyValue, lineEnd: len(s.text)}
	for parts := n.Key(); parts.Next(); {
		part := parts.Node()
		if e.key == nil {
			e.start = int(part.Raw.Offset)
		}
		e.key, e.end = append(e.key, string(part.Data)), int(part.Raw.Offset+part.Raw.Length)
	}
	if !e.isHeader {
		e.end = int(n.Raw.Offset + n.Raw.Length)
	}
	e.lineStart = bytes.LastIndexByte(s.text[:e.start], '\n') + 1
	if i := bytes.IndexByte(s.text[e.end:], '\n'); i >= 0 {
		e.lineEnd = e.end + i + 1
	}
	return e
}
