package ingest

import (
	"compress/gzip"
	"fmt"
	"io"
	"strings"
	"sync"
)

// A gzip reader holds over 40 KiB, which is far more than most payloads.
var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

func isGzip(payload string) bool { return strings.HasPrefix(payload, "\x1f\x8b") }

// unpack returns a payload's text. With gzip set it takes plain text too, as a kept rejection or a pasted sample is.
// Firmware in C often sends the NUL that ends its string, or its whole buffer.
func (d *decoder) unpack(payload string) (text string, err error) {
	if isGzip(payload) {
		if d.mapping.Compression != "gzip" {
			return "", fmt.Errorf(`the payload is compressed; set %s = "gzip"`, d.setting("compression"))
		}
		if payload, err = gunzip(payload, d.mapping.MaxPayload); err != nil {
			return "", err
		}
	}
	return strings.TrimRight(payload, "\x00"), nil
}

// gunzip stops at the first byte past the limit.
func gunzip(payload string, limit int) (string, error) {
	reader, _ := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(reader)
	var text strings.Builder
	buffer := make([]byte, 2<<10)
	// The members are read one by one, since gzip would take NULs after the last for a damaged one.
	lastByte := len(strings.TrimRight(payload, "\x00"))
	for in := strings.NewReader(payload); len(payload)-in.Len() < lastByte; {
		err := reader.Reset(in)
		if err == nil {
			reader.Multistream(false)
			_, err = io.CopyBuffer(&text, io.LimitReader(reader, int64(limit+1-text.Len())), buffer)
		}
		if err != nil {
			return "", fmt.Errorf("the payload's gzip is damaged or cut short: %w", err)
		}
		if text.Len() > limit {
			return "", fmt.Errorf("the payload unpacks to over limits.payload (%d)", limit)
		}
	}
	return text.String(), nil
}
