package listener

import (
	"cmp"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// poller is two epoll sets. Only the eager one can wake the loop, by way of Go's own poller,
// since a thread that blocked in epoll would keep a core from the other goroutines.
type poller struct {
	calm, eager *readySet
	file        *os.File
	raw         syscall.RawConn
}

type readySet struct {
	fd     int
	events [readyAtOnce]unix.EpollEvent
	fds    []int
}

func newPoller() (p *poller, err error) {
	p = &poller{calm: &readySet{}, eager: &readySet{}}
	if p.calm.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	if p.eager.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, errors.Join(os.NewSyscallError("epoll_create1", err), unix.Close(p.calm.fd))
	}
	err = cmp.Or(unix.SetNonblock(p.eager.fd, true), p.eager.control(unix.EPOLL_CTL_ADD, p.calm.fd, unix.EPOLLONESHOT))
	if p.file = os.NewFile(uintptr(p.eager.fd), "epoll"); err == nil {
		p.raw, err = p.file.SyscallConn()
	}
	if err != nil {
		return nil, errors.Join(err, p.close())
	}
	return p, nil
}

func (p *poller) close() error { return errors.Join(p.file.Close(), unix.Close(p.calm.fd)) }

// waitUntil sets when the present or the next wait ends. Any goroutine may call it.
func (p *poller) waitUntil(at time.Time) {
	_ = p.file.SetReadDeadline(at) // It fails only once the poller is closed.
}

// wait returns once an eager socket is ready, or with calmToo any socket.
func (p *poller) wait(calmToo bool) error {
	if calmToo {
		// The calm set wakes the eager one once, and is then quiet again.
		if err := p.eager.control(unix.EPOLL_CTL_MOD, p.calm.fd, unix.EPOLLIN|unix.EPOLLONESHOT); err != nil {
			return err
		}
	}
	var failure error
	err := p.raw.Read(func(uintptr) (done bool) {
		var ready []int
		ready, failure = p.eager.ready()
		return failure != nil || len(ready) > 0
	})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return cmp.Or(err, failure)
}

// ready returns some sockets without waiting. Those that stay ready come again, after the others. The result is good until the next call.
func (s *readySet) ready() ([]int, error) {
	n, err := unix.EpollWait(s.fd, s.events[:], 0)
	if errors.Is(err, unix.EINTR) {
		return s.ready()
	}
	s.fds = s.fds[:0]
	for _, event := range s.events[:max(n, 0)] {
		s.fds = append(s.fds, int(event.Fd))
	}
	return s.fds, os.NewSyscallError("epoll_wait", err)
}

// change takes a socket that is watched for nothing out of the set, which would still report its end.
func (s *readySet) change(fd int, is *interest, wanted interest) error {
	operation, events := unix.EPOLL_CTL_MOD, uint32(0)
	switch none := (interest{}); {
	case wanted == *is:
		return nil
	case wanted == none:
		operation = unix.EPOLL_CTL_DEL
	case *is == none:
		operation = unix.EPOLL_CTL_ADD
	}
	if wanted.read {
		events |= unix.EPOLLIN
	}
	if wanted.write {
		events |= unix.EPOLLOUT
	}
	*is = wanted
	return s.control(operation, fd, events)
}

func (s *readySet) control(operation, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(s.fd, operation, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}))
}
