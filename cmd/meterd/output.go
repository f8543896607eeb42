package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"google.golang.org/protobuf/proto"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/storage/kv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func (c *command) rows(shape report.Row, columns ...string) *report.Writer {
	return report.NewWriter(c.OutOrStdout(), c.format, shape, columns...)
}

func (c *command) printOne(row report.Row) error { return report.One(c.OutOrStdout(), c.format, row) }

func protoRow[M proto.Message](m M) report.Row { return report.Proto(m) }

// printAll prints a row for each message. A table shows only the named columns, if any are named.
func printAll[M proto.Message](c *command, messages []M, columns ...string) error {
	return report.Messages(messages).Write(c.OutOrStdout(), c.format, columns...)
}

// printNoted is printAll for figures that mislead without their note, which must therefore reach a file of them too.
// JSON and CSV have it as each row's last field.
func printNoted[M proto.Message](c *command, note string, messages []M, columns ...string) error {
	if note == "" {
		return printAll(c, messages, columns...)
	}
	c.note(note)
	if c.format != report.Table {
		return report.Messages(messages).Noted(note).Write(c.OutOrStdout(), c.format)
	}
	err := printAll(c, messages, columns...)
	if err == nil && len(messages) > 0 && !isTerminal(os.Stdout) {
		_, err = fmt.Fprintf(c.OutOrStdout(), "\n%s\n", report.Printable(note))
	}
	return err
}

// listedEntry is an entry's row in a list. A table has no room for the withdrawn bytes, and shows an entry's bytes less those.
func (c *command) listedEntry(e *pb.Entry) report.Row {
	row := report.Entry(e)
	if c.format == report.Table && withdraws(e) {
		row = row.With(report.Count("up_bytes", books.NetBytes(e.GetUpBytes(), e.GetWithdrawnUpBytes())))
		row = row.With(report.Count("down_bytes", books.NetBytes(e.GetDownBytes(), e.GetWithdrawnDownBytes())))
	}
	return row
}

// withdrawer is an entry, a total, or a heartbeat's part in an entry.
type withdrawer interface {
	GetWithdrawnUpBytes() uint64
	GetWithdrawnDownBytes() uint64
}

func withdraws[T withdrawer](row T) bool {
	return row.GetWithdrawnUpBytes()|row.GetWithdrawnDownBytes() != 0
}

// withWithdrawn adds the withdrawn bytes to a table's columns, if some row has any.
func withWithdrawn[T withdrawer](columns []string, rows []T) []string {
	if slices.ContainsFunc(rows, withdraws) {
		return append(columns, "withdrawn_up_bytes", "withdrawn_down_bytes")
	}
	return columns
}

func (c *command) entryRows() *report.Writer {
	return c.rows(report.Entry(nil), "id", "device_id", "window_start", "kind", "up_bytes", "down_bytes", "amount", "currency", "flags")
}

// notePruned says so if central has pruned some of an answer's period, and what follows from that. It reports whether it did.
func (c *command) notePruned(complete *pb.Completeness, consequence string) bool {
	before := complete.GetPrunedBefore()
	if before != nil {
		c.note(books.DetailGone(before.AsTime()) + "; " + consequence)
	}
	return before != nil
}

func (c *command) noteCompleteness(complete *pb.Completeness) {
	if behind := complete.GetGatewaysBehind(); len(behind) > 0 {
		until := "no window is known to be complete"
		if mark := complete.GetCompleteUntil(); mark != nil {
			until = "complete up to " + mark.AsTime().Format(time.RFC3339)
		}
		c.note(fmt.Sprintf("%s; waiting for %s", until, strings.Join(behind, ", ")))
	}
}

// byteSums is a total, or a line of a statement.
type byteSums interface {
	GetDeviceId() string
	GetUpBytes() uint64
	GetDownBytes() uint64
}

// noteUncountable points to the first row whose bytes have stopped at the most that a count holds.
func noteUncountable[T byteSums](c *command, rows []T) {
	i := slices.IndexFunc(rows, func(row T) bool { return max(row.GetUpBytes(), row.GetDownBytes()) == math.MaxUint64 })
	if i < 0 {
		return
	}
	who := "a device that meterd totals --by device names"
	if id := rows[i].GetDeviceId(); id != "" {
		who = strconv.Quote(id)
	}
	c.note(fmt.Sprintf("%d bytes means that many or more; meterd credit undoes the charges of %s", uint64(math.MaxUint64), who))
}

// createFile makes a new file appear whole and synced, or not at all.
func createFile(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); path == "" || path == "-" || strings.HasSuffix(path, "/") || err == nil && info.IsDir() {
		return misuse(fmt.Sprintf("%q must name a new file, not a folder or standard output", path))
	}
	if kv.Exists(path) {
		return misuse(path + " exists; remove it, or choose another name")
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return fmt.Errorf("create %s: %w", path, cmp.Or(errors.Unwrap(err), err)) // The error itself names a temporary file.
	}
	if err = write(file); err == nil {
		err = cmp.Or(file.CloseAtomicallyReplace(), kv.SyncDir(filepath.Dir(path)))
	}
	return cmp.Or(err, file.Cleanup())
}
