package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/state"
)

// The exit statuses.
const (
	exitDone = iota
	exitFailed
	exitUsage
	exitDiffers
)

// failure is an error of a command's work. Any other comes from how it was typed.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// misuse is a fault in the flags that only the work finds.
type misuse string

func (m misuse) Error() string { return string(m) }

// finding says that the work is done, but input was rejected or a check differs.
type finding string

func (f finding) Error() string { return string(f) }

// conclude is the one place that turns an error into words, a remedy and an exit status.
func conclude(cmd *cobra.Command, err error) int {
	if err == nil || errors.Is(err, syscall.EPIPE) && !isServer(cmd) {
		return exitDone
	}
	f, began := errors.AsType[failure](err)
	if !began {
		fmt.Fprintf(os.Stderr, "meterd: %v\nSee %s --help.\n", err, cmd.CommandPath())
		return exitUsage
	}
	fmt.Fprintln(os.Stderr, "meterd:", report.Printable(status.Convert(f.error).Message())+remedy(cmd, err))
	_, misused := errors.AsType[misuse](err)
	if _, found := errors.AsType[finding](err); found {
		return exitDiffers
	} else if misused || errors.Is(err, config.ErrInvalid) || status.Code(err) == codes.InvalidArgument {
		return exitUsage
	}
	return exitFailed
}

func isServer(cmd *cobra.Command) bool { return cmd.Name() == "run" || cmd.Name() == "central" }

func remedy(cmd *cobra.Command, err error) string {
	switch damaged := errors.Is(err, checkpoint.ErrDamaged); {
	case damaged && cmd.Name() == "run":
		return "\nNothing was changed. Move the data directory away, then rebuild it with meterd recover, or from a whole savepoint with --restore."
	case damaged && cmd.Name() == "central":
		return "\nMove the data directory away, then rebuild it with meterd central restore."
	case errors.Is(err, checkpoint.ErrLocked):
		return "\nStop the meterd that uses it, or choose another --data-dir."
	case errors.Is(err, checkpoint.ErrNewer):
		return "\nUse the version of meterd that wrote it, or a later one."
	case errors.Is(err, state.ErrUnmatched):
		return "\nUse the build that wrote it, or drop that state with --state-drop-unmatched."
	case errors.Is(err, context.Canceled):
		return ": interrupted"
	}
	return ""
}
