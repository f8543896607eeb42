package main

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// showWork has a terminal show that the command is at work, once it is slow. The caller ends c.work.
func (c *command) showWork() {
	follows := c.Flag("follow") != nil && c.Flag("follow").Value.String() == "true"
	awaitsTyping := slices.Contains(c.Flags().Args(), "-") && isTerminal(os.Stdin)
	if !isTerminal(os.Stderr) || os.Getenv("TERM") == "dumb" || isServer(c.Command) || follows || awaitsTyping {
		return
	}
	c.work.Show(os.Stderr, c.CommandPath())
	c.SetErr(c.work.Terminal(os.Stderr))
	if isTerminal(os.Stdout) {
		c.SetOut(c.work.Terminal(os.Stdout))
	} else if info, err := os.Stdout.Stat(); err == nil && info.Mode().IsRegular() {
		c.SetOut(c.work.Writing(os.Stdout))
	} else {
		c.SetOut(c.work.Pipe(os.Stdout))
	}
}

// progress draws a bar on a terminal, for work of a known size. Elsewhere it writes a line now and then.
func (c *command) progress(what string, total int64) *progressbar.ProgressBar {
	every, end := 100*time.Millisecond, progressbar.OptionClearOnFinish()
	if !isTerminal(os.Stderr) {
		every, end = 10*time.Second, progressbar.OptionOnCompletion(func() { fmt.Fprintln(c.ErrOrStderr()) })
	}
	return progressbar.NewOptions64(max(total, 1), end, progressbar.OptionSetWriter(c.ErrOrStderr()),
		progressbar.OptionSetDescription(what), progressbar.OptionShowCount(), progressbar.OptionThrottle(every))
}
