package upload

import (
	"io"

	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/archive"
)

// Unsent is the entries of one epoch that central has not confirmed: those past Progress, up to End.
type Unsent struct {
	Progress Progress `json:"progress"`
	End      uint64   `json:"end"`
}

// Export writes unsent entries as the messages that would have carried them, for central to import.
func Export(out io.Writer, gateway string, outbox Outbox, stretches ...Unsent) error {
	w := archive.NewWriter(out, exchange.ExportKind)
	for _, unsent := range stretches {
		p := unsent.Progress
		m := exchange.Message{
			Sender:   exchange.Sender{Gateway: gateway, Epoch: p.Epoch, Instance: p.Instance, Base: p.Base},
			Previous: exchange.Position{Seq: p.Confirmed, Hash: p.Hash},
		}
		for m.Previous.Seq < unsent.End {
			entries, err := outbox.Entries(m.Previous.Seq, int(min(unsent.End-m.Previous.Seq, exchange.BatchEntries)))
			if err != nil {
				return err
			}
			if len(entries) == 0 {
				return io.ErrUnexpectedEOF
			}
			body, evidence, entries, err := exchange.PackWithEvidence(entries, outbox)
			if err != nil {
				return err
			}
			m.Evidence = evidence
			if err := w.Add("message", exchange.EncodeBatch(m, body)); err != nil {
				return err
			}
			m.Previous = m.Previous.After(entries)
		}
	}
	return w.Close()
}
