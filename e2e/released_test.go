package e2e

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"flag"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

var newExchange = flag.String("exchange", "", "write this build's exchange to testdata/exchanges/`name`.json, which must not exist")

// recording is what a released gateway sent to central, and what the central of its release answered.
type recording struct {
	Steps []recordedStep
	// Entries are the lines of meterd bills at central afterwards.
	Entries []json.RawMessage
}

type recordedStep struct {
	Subject         string
	Message, Answer []byte
}

// The subjects are spelled out, because a released gateway does not follow a change to package exchange.
const (
	releasedLog      = "meterd.main.log.gw-1"
	releasedFetch    = "meterd.main.fetch.gw-1"
	releasedReceipts = "meterd.main.receipt.gw-1"
	releasedInbox    = "meterd.main.inbox.gw-1"
)

// replay sends the steps' messages to a new central one at a time, and records its answers.
func replay(t *testing.T, steps []recordedStep) (got recording) {
	central := testenv.NewCentral(t).Start()
	js := connectJetStream(t, central.NATS, nats.CustomInboxPrefix(releasedInbox))
	receipts, err := js.Conn().SubscribeSync(releasedReceipts)
	require.NoError(t, err)
	for _, step := range steps {
		var answer *nats.Msg
		if step.Subject == releasedFetch {
			answer, err = js.Conn().Request(step.Subject, step.Message, testenv.Patience)
		} else {
			_, err = js.Publish(t.Context(), step.Subject, step.Message)
			require.NoError(t, err)
			answer, err = receipts.NextMsg(testenv.Patience)
		}
		require.NoError(t, err)
		got.Steps = append(got.Steps, recordedStep{step.Subject, step.Message, answer.Data})
	}
	got.Entries = testenv.Rows[json.RawMessage](t, "bills", "--addr", central.GRPC)
	return got
}

// openAsReleased reads a message the way that a released gateway does, and decompresses its body.
func openAsReleased(t *testing.T, message []byte) (header map[string]json.RawMessage, body []byte) {
	end := len(message) - crc32.Size
	require.EqualValues(t, 1, message[0], "the version")
	require.Equal(t, crc32.ChecksumIEEE(message[:end]), binary.BigEndian.Uint32(message[end:]))
	length, width := binary.Uvarint(message[1:])
	rest := message[1+width : end]
	header, body = fieldsOf(t, string(rest[:length])), rest[length:]
	decoder, err := zstd.NewReader(nil)
	require.NoError(t, err)
	defer decoder.Close()
	if plain, err := decoder.DecodeAll(body, nil); err == nil {
		body = plain
	}
	return header, body
}

func TestAReleasedGatewayWorksWithThisCentral(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob(testenv.Root("e2e", "testdata", "exchanges", "*.json"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		var want recording
		require.NoError(t, json.Unmarshal(data, &want))
		got := replay(t, want.Steps)
		// A later central may add fields, which a released gateway passes over.
		for i, step := range want.Steps {
			wantHeader, wantBody := openAsReleased(t, step.Answer)
			gotHeader, gotBody := openAsReleased(t, got.Steps[i].Answer)
			for field, value := range wantHeader {
				require.Equal(t, string(value), string(gotHeader[field]), "%s, step %d, %s", path, i, field)
			}
			require.Equal(t, wantBody, gotBody, "%s, step %d", path, i)
		}
		require.Len(t, got.Entries, len(want.Entries))
		for i, line := range want.Entries {
			var compact bytes.Buffer
			require.NoError(t, json.Compact(&compact, line))
			require.Subset(t, fieldsOf(t, string(got.Entries[i])), fieldsOf(t, compact.String()))
		}
	}
}

// TestWriteExchange records a gateway that bills, credits and syncs a snapshot, and then its replacement's recovery.
func TestWriteExchange(t *testing.T) {
	if *newExchange == "" {
		t.Skip("-exchange names no file")
	}
	path := testenv.Root("e2e", "testdata", "exchanges", *newExchange+".json")
	require.NoFileExists(t, path)
	central := testenv.NewCentral(t).Start()
	heard, conn := make(chan *nats.Msg, 1024), connectJetStream(t, central.NATS).Conn()
	for _, subject := range []string{releasedLog, releasedFetch} {
		_, err := conn.ChanSubscribe(subject, heard)
		require.NoError(t, err)
	}
	require.NoError(t, conn.Flush())
	g := uplinked(t, central.NATS, "gw-1").Start()
	billOnce(g, "pump")
	testenv.Run(t, "credit", "--addr", g.GRPC, "--device", "pump", "--from", "1h", "--to", "now", "--reason", "goodwill")
	awaitConfirmed(g)
	g.Stop()
	testenv.Run(t, "recover", "--nats-url", central.NATS, "--gateway-id", "gw-1", "--data-dir", testenv.NewGateway(t).Dir)
	require.NoError(t, conn.Flush())

	var steps []recordedStep
	for len(heard) > 0 {
		m := <-heard
		steps = append(steps, recordedStep{Subject: m.Subject, Message: m.Data})
	}
	data, err := json.MarshalIndent(replay(t, steps), "", " ")
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, data, 0o644))
}
