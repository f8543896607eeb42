package api

import (
	"bufio"
	"errors"
	"io"
	"slices"
)

const partSize = 256 << 10

type sender func([]byte) error

func (send sender) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, partSize) {
		// gRPC may read a message after Send returns, so it gets a copy.
		if err := send(slices.Clone(part)); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// SendFile streams what write produces, in parts.
func SendFile(send func([]byte) error, write func(io.Writer) error) error {
	w := bufio.NewWriterSize(sender(send), partSize)
	if err := write(w); err != nil {
		return err
	}
	return w.Flush()
}

// ReceiveFile joins the parts of a stream into w.
func ReceiveFile[Part interface{ GetData() []byte }](w io.Writer, receive func() (Part, error)) error {
	for {
		part, err := receive()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			_, err = w.Write(part.GetData())
		}
		if err != nil {
			return err
		}
	}
}
