// Package progress keeps one line on a terminal that shows that a slow command is at work, and how far it has got.
package progress

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	// quietFor is how long a command may print nothing before the line shows.
	quietFor  = 2 * time.Second
	drawEvery = 250 * time.Millisecond
	// clearRest clears from the cursor to the end of its line.
	clearRest = "\x1b[K"
)

// Line counts a command's bytes. It draws nothing before Show.
type Line struct {
	read, written atomic.Uint64

	mu             sync.Mutex
	terminal       io.Writer // nil while the line is not to be drawn
	title          string
	began, printed time.Time
	drawn          bool
	// midLine says that the cursor follows other text, which drawing would overwrite.
	midLine bool
}

// Show draws the line whenever the terminal has been quiet for two seconds, until End.
func (l *Line) Show(terminal io.Writer, title string) {
	l.terminal, l.title, l.began, l.printed = terminal, title, time.Now(), time.Now()
	go func() {
		for l.draw() {
			time.Sleep(drawEvery)
		}
	}()
}

// End wipes the line for good.
func (l *Line) End() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wipe()
	l.terminal = nil
}

func (l *Line) draw() (again bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.terminal == nil || l.midLine || time.Since(l.printed) < quietFor {
		return l.terminal != nil
	}
	text := fmt.Sprintf("%s: working for %v", l.title, time.Since(l.began).Truncate(time.Second))
	if read := l.read.Load(); read > 0 {
		text += ", " + humanize.Bytes(read) + " read"
	}
	if written := l.written.Load(); written > 0 {
		text += ", " + humanize.Bytes(written) + " written"
	}
	fmt.Fprint(l.terminal, "\r", text, clearRest)
	l.drawn = true
	return true
}

func (l *Line) wipe() {
	if l.drawn {
		fmt.Fprint(l.terminal, "\r", clearRest)
		l.drawn = false
	}
}

type writerFunc func([]byte) (int, error)

func (write writerFunc) Write(p []byte) (int, error) { return write(p) }

// Terminal is for a writer that prints on the same terminal. The line gives way to what it prints.
func (l *Line) Terminal(w io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if len(p) > 0 {
			l.wipe()
			last := p[len(p)-1]
			l.printed, l.midLine = time.Now(), last != '\n' && last != '\r'
		}
		return w.Write(p)
	})
}

// Pipe is for a writer to another program, which may print at any time. The first write ends the line.
func (l *Line) Pipe(w io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		l.End()
		return w.Write(p)
	})
}

// Writing counts the bytes that are written to a file.
func (l *Line) Writing(file io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		l.written.Add(uint64(len(p)))
		return file.Write(p)
	})
}

// Reading counts how far a file has been read.
func (l *Line) Reading(file io.ReadSeeker) io.ReadSeeker { return countedFile{file, &l.read} }

type countedFile struct {
	file   io.ReadSeeker
	offset *atomic.Uint64
}

func (f countedFile) Read(p []byte) (int, error) {
	n, err := f.file.Read(p)
	f.offset.Add(uint64(n))
	return n, err
}

func (f countedFile) Seek(offset int64, whence int) (int64, error) {
	at, err := f.file.Seek(offset, whence)
	f.offset.Store(uint64(at))
	return at, err
}
