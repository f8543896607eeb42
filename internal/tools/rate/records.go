package rate

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxRecord leaves room for the largest payload that the settings allow, quoted in a capture.
const maxRecord = 4 << 20

var errOversized = fmt.Errorf("it is over %d MiB, and so over limits.payload", maxRecord>>20)

// record is a line of JSON Lines or a value of a JSON document, or why there is none at that line.
type record struct {
	line  int
	text  string
	fault error
}

// records reads a file as people save it. An error means that the file is unreadable or damaged.
func records(file io.Reader) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		switch in, err := plainText(file); {
		case err != nil:
			yield(record{}, err)
		case isDocument(in):
			readDocument(in, yield)
		default:
			readLines(in, yield)
		}
	}
}

func plainText(file io.Reader) (*bufio.Reader, error) {
	raw := bufio.NewReaderSize(file, 256<<10)
	var in io.Reader = raw
	if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(raw)
		if err != nil {
			return nil, err
		}
		in = unzipped
	}
	return bufio.NewReaderSize(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), maxRecord), nil
}

// isDocument tells an array of records, or records laid out over several lines, from JSON Lines.
// A first line that is merely cut short is no start of a document, since the next two lines do not continue it.
func isDocument(in *bufio.Reader) bool {
	start, _ := in.Peek(maxRecord) // The transformer reports an error again at the next read.
	var head [][]byte
	for line := range bytes.Lines(start) {
		line = bytes.TrimSpace(line)
		if len(line) > 0 && len(head) < 3 {
			head = append(head, line)
		}
	}
	if len(head) < 2 {
		return len(head) == 1 && (head[0][0] == '[' || bytes.ContainsRune(head[0], '\r')) // To JSON, a lone CR is a space.
	}
	err := json.NewDecoder(bytes.NewReader(bytes.Join(head, []byte("\n")))).Decode(new(json.RawMessage))
	return !json.Valid(head[0]) && (err == nil || len(head) == 3 && errors.Is(err, io.ErrUnexpectedEOF))
}

func readLines(in *bufio.Reader, yield func(record, error) bool) {
	for r := (record{line: 1}); ; r = (record{line: r.line + 1}) {
		line, err := in.ReadSlice('\n')
		if err == nil || errors.Is(err, io.EOF) {
			r.text = string(bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))) // Files that were joined each keep their byte order mark.
		}
		for errors.Is(err, bufio.ErrBufferFull) {
			r.fault = errOversized
			_, err = in.ReadSlice('\n')
		}
		if err != nil && !errors.Is(err, io.EOF) {
			yield(r, fmt.Errorf("the file is unreadable or cut short at line %d: %w", r.line, err))
			return
		}
		if (r.text != "" || r.fault != nil) && !yield(r, nil) || err != nil {
			return
		}
	}
}

// document feeds a JSON decoder, which keeps neither line numbers nor a limit.
type document struct {
	in      io.Reader
	decoder *json.Decoder
	// unread is what the decoder has been given from offset on, which is on this line.
	unread []byte
	offset int64
	line   int
	err    error
}

func (d *document) Read(p []byte) (int, error) {
	if len(d.unread) > 2*maxRecord {
		return 0, errOversized
	}
	n, err := d.in.Read(p)
	d.unread = append(d.unread, p[:n]...)
	if !errors.Is(err, io.EOF) {
		d.err = err
	}
	return n, err
}

// nextLine returns the line of the decoder's next value.
func (d *document) nextLine() int {
	passed := d.decoder.InputOffset() - d.offset
	d.line += bytes.Count(d.unread[:passed], []byte("\n"))
	d.unread, d.offset = d.unread[passed:], d.offset+passed
	blank := len(d.unread) - len(bytes.TrimLeft(d.unread, ", \t\r\n"))
	return d.line + bytes.Count(d.unread[:blank], []byte("\n"))
}

func readDocument(in io.Reader, yield func(record, error) bool) {
	d := &document{in: in, line: 1}
	d.decoder = json.NewDecoder(d)
	for inArray := false; ; {
		more, line := d.decoder.More(), d.nextLine()
		var value json.RawMessage
		var err error
		if !more || !inArray && d.unread[0] == '[' {
			if _, err = d.decoder.Token(); errors.Is(err, io.EOF) && !inArray {
				return
			}
			inArray = more
		} else if err = d.decoder.Decode(&value); err == nil && !yield(record{line: line, text: string(value)}, nil) {
			return
		}
		if err != nil {
			yield(record{line: line, fault: fmt.Errorf("the JSON is cut short or malformed, so nothing from here on is billed: %w", err)}, d.err)
			return
		}
	}
}
