// Silent is a whole job on packages keyed, state and checkpoint. It reads device ids from standard
// input, one a line, and prints an alert when a device falls silent:
//
//	go run ./examples/silent -dir /tmp/silent -after 5s
//
// Stop it, or kill it, and start it again: it remembers the devices, and alerts on those that fell
// silent meanwhile. A start may print the last checkpoint's alerts again, under the same numbers.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

func main() {
	dir := flag.String("dir", "silent-data", "where to keep the journal and checkpoints")
	after := flag.Duration("after", time.Minute, "how long a device may be silent")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *dir, *after, os.Stdin, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "silent:", err)
		os.Exit(1)
	}
}

// run works until the input or ctx ends.
func run(ctx context.Context, dir string, after time.Duration, in io.Reader, out io.Writer) error {
	store, err := checkpoint.Open(dir)
	if err != nil {
		return err
	}
	task := keyed.NewTask(watch(after, printTo(out)), keyed.Config[string]{Store: store, Codec: state.String()})

	// A read cannot be interrupted, so nothing waits for this goroutine.
	unreadable := make(chan error, 1)
	go func() {
		if err := feed(ctx, task, in); err != nil {
			unreadable <- fmt.Errorf("read input: %w", err)
		}
		_ = task.Finish(ctx) // It fails only if the task is ending anyway.
	}()
	err = errors.Join(task.Run(ctx), store.Close())
	if len(unreadable) > 0 {
		err = errors.Join(err, <-unreadable)
	}
	return err
}

func feed(ctx context.Context, task *keyed.Task[string], in io.Reader) error {
	lines := bufio.NewScanner(in)
	for lines.Scan() {
		if device := strings.TrimSpace(lines.Text()); device != "" && task.Submit(ctx, nil, device) != nil {
			break // The task is ending, and Run says why.
		}
	}
	return lines.Err()
}

func printTo(out io.Writer) keyed.Chain[alert] {
	return keyed.Output("print", state.JSON[alert]("alert"), func(first uint64, alerts []alert) error {
		for i, a := range alerts {
			_, err := fmt.Fprintf(out, "#%d %s is silent since %s\n", first+uint64(i), a.Device, a.LastSeen.Format(time.RFC3339))
			if err != nil {
				return err
			}
		}
		return nil
	})
}
