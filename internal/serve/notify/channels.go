package notify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/meterd/meterd/internal/mqttconn"
)

const (
	// keptOutput bounds what is read of a receiver's answer.
	keptOutput = 4 << 10
	// overloadHold is for a receiver that is overloaded, and does not say for how long.
	overloadHold = 2 * time.Second
	// longestHold keeps a mistaken Retry-After from ending the channel.
	longestHold = 24 * time.Hour
)

// errGone stops a channel, as Standard Webhooks asks.
var errGone = errors.New("it answered 410 Gone, so it gets no more calls; mend the receiver or alerts.webhook, and restart meterd")

func webhook(address string, signer *webhooks.Webhook) Channel {
	// A redirect would turn the POST into a GET, whose success says nothing.
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return Channel{name: "webhook", release: client.CloseIdleConnections, send: func(ctx context.Context, id string, body []byte) error {
		now := time.Now()
		signature, err := signer.Sign(id, now, body)
		if err != nil {
			return err
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set(webhooks.HeaderWebhookID, id)
		request.Header.Set(webhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
		request.Header.Set(webhooks.HeaderWebhookSignature, signature)
		response, err := client.Do(request)
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			return withURL.Err // The URL may hold a token.
		} else if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()                          // It was only read.
		_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, keptOutput)) // This only lets the connection be used again.
		return failureOf(response)
	}}
}

// failureOf reads a webhook's answer as Standard Webhooks suggests.
func failureOf(response *http.Response) error {
	if response.StatusCode/100 == 2 {
		return nil
	}
	wait := retryAfter(response.Header)
	switch response.StatusCode {
	case http.StatusGone:
		return errGone
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusGatewayTimeout:
		wait = cmp.Or(wait, overloadHold)
	}
	err := fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	if wait == 0 {
		return err
	}
	return holdError{fmt.Errorf("%w, so it is left alone for %v", err, wait.Round(time.Second)), wait}
}

// retryAfter reads seconds or a date. A date counts from the receiver's own clock, since a gateway's may be wrong.
func retryAfter(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, longestHold)
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(at.Sub(now), 0), longestHold)
}

// firstBytes keeps the start of what is written to it.
type firstBytes []byte

func (b *firstBytes) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), keptOutput-len(*b))]...)
	return len(p), nil
}

func command(path string) Channel {
	return Channel{name: "command", send: func(ctx context.Context, _ string, body []byte) error {
		var complaint firstBytes
		cmd := exec.CommandContext(ctx, path)
		cmd.Stdin, cmd.Stderr = bytes.NewReader(append(body, '\n')), &complaint
		// A group of its own lets the time limit end whatever a script has started.
		cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		err := cmd.Run()
		if err == nil || errors.Is(err, exec.ErrWaitDelay) { // It succeeded, and left something running.
			return nil
		}
		if said := strings.TrimSpace(string(complaint)); said != "" {
			return fmt.Errorf("%w: %.200q", err, said)
		}
		return err
	}}
}

// OwnTopic publishes to the subscribers of the gateway's own listener.
func OwnTopic(publish func(ctx context.Context, body []byte) error) Channel {
	return Channel{name: "topic", send: func(ctx context.Context, _ string, body []byte) error { return publish(ctx, body) }}
}

// Topic publishes at QoS 1, on a connection of its own that lasts while there are alerts to send.
func Topic(topic, clientID string, broker func() (url string, _ mqttconn.Login, _ error)) Channel {
	var client mqttconn.Publisher
	release := func() {
		if client != nil {
			client.Close()
			client = nil
		}
	}
	return Channel{name: "topic", release: release, send: func(ctx context.Context, _ string, body []byte) error {
		if client == nil {
			address, login, err := broker()
			if err != nil {
				return err
			}
			if client, err = login.Publisher(ctx, address, clientID); err != nil {
				return err
			}
		}
		return client.Publish(ctx, topic, body)
	}}
}
