package notify

import (
	"bytes"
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

	mqtt "github.com/eclipse/paho.mqtt.golang"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/meterd/meterd/internal/mqttconn"
)

// keptOutput bounds what is read of a receiver's answer.
const keptOutput = 4 << 10

func webhook(address string, signer *webhooks.Webhook) Channel {
	// A redirect would turn the POST into a GET, whose success says nothing.
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return Channel{name: "webhook", rest: client.CloseIdleConnections, send: func(ctx context.Context, id string, body []byte) error {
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
		if response.StatusCode/100 != 2 {
			return fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
		}
		return nil
	}}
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

// Topic publishes at QoS 1, on a connection of its own that lasts while there are alerts to send.
func Topic(topic, clientID string, broker func() (url string, _ mqttconn.Login, _ error)) Channel {
	var client mqtt.Client
	rest := func() {
		if client != nil {
			client.Disconnect(100)
			client = nil
		}
	}
	return Channel{name: "topic", rest: rest, send: func(ctx context.Context, _ string, body []byte) error {
		if client == nil {
			address, login, err := broker()
			if err != nil {
				return err
			}
			client = mqtt.NewClient(login.Options(ctx, address, clientID))
			if _, err := mqttconn.Connect(ctx, client); err != nil {
				return err
			}
		}
		connected := client
		_, err := mqttconn.Ask(ctx, func() mqtt.Token { return connected.Publish(topic, 1, false, body) })
		return err
	}}
}
