package report

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func printed(t *testing.T, format Format, shape Row, rows ...Row) string {
	var out strings.Builder
	w := NewWriter(&out, format, shape)
	for _, row := range rows {
		require.NoError(t, w.Write(row))
	}
	require.NoError(t, w.Flush())
	return out.String()
}

func TestTextStaysText(t *testing.T) {
	row := Row{Text("a", " =1+1"), Text("b", "x\x1b[2J\t\u202e"), Text("c", "泵,\"1\""), Amount("amount", "-0.50")}
	require.Equal(t, "a,b,c,amount\n' =1+1,x\x1b[2J\t\u202e,\"泵,\"\"1\"\"\",-0.50\n", printed(t, CSV, row, row))
	require.Contains(t, printed(t, Table, row, row), `"x\x1b[2J\t\u202e"  泵,"1"  -0.50`)
	require.JSONEq(t, `{"a":" =1+1","b":"x\u001b[2J\t\u202e","c":"泵,\"1\"","amount":"-0.50"}`, printed(t, JSON, row, row))
}

func TestCountsAreExactNumbersEvenWhenZero(t *testing.T) {
	row := Proto(&pb.UplinkStatus{BytesSent: 1<<63 + 1, UnsentAge: durationpb.New(1500 * time.Millisecond)})
	require.Equal(t, `{"connected":false,"unsent_entries":0,"unsent_age_seconds":1.5,"bytes_sent":9223372036854775809,"last_snapshot":null,"problem":""}`+"\n", printed(t, JSON, row, row))
	require.Contains(t, printed(t, JSON, nil, Proto(&pb.UplinkStatus{})), `"unsent_age_seconds":null`)
}

func TestWithoutRowsOnlyCSVHasAHeader(t *testing.T) {
	shape := Row{Count("n", 0)}
	require.Equal(t, []string{"n\n", "", ""}, []string{printed(t, CSV, shape), printed(t, JSON, shape), printed(t, Table, shape)})
}

func TestExcelHasOneByteOrderMarkAndKeepsIdsAsText(t *testing.T) {
	row := Row{Text("id", "007"), Text("name", "泵"), Count("bytes", 7), Amount("amount", "-0.50")}
	const header, line = "\uFEFFid,name,bytes,amount\n", `"=""007""",泵,7,-0.50` + "\n"
	require.Equal(t, header, printed(t, Excel, row))
	require.Equal(t, header+strings.Repeat(line, tablePage+1), printed(t, Excel, row, slices.Repeat([]Row{row}, tablePage+1)...))
}
