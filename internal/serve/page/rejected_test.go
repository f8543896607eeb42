package page

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func TestAFloodOfRejectionsHidesNoneOfTheNewest(t *testing.T) {
	var all rejections
	for i := range maxGroups + 5 {
		all.add(&pb.Reject{DeviceId: "steady"})
		all.add(&pb.Reject{DeviceId: fmt.Sprint("made-up-", i)})
	}
	groups := all.sorted()
	require.Len(t, groups, maxGroups)
	require.Equal(t, fmt.Sprint("made-up-", maxGroups+4), groups[0].device)
	require.Equal(t, maxGroups+5, groups[1].count)
	require.Equal(t, all.Kept, groups[1].count+maxGroups-1+all.Ungrouped)
}

func TestOnlyWhatAPageWouldHideIsEscaped(t *testing.T) {
	const plain = "{\"名\": \"a\\n\uFFFD\",\r\n\t}"
	require.Equal(t, `\ufeff`+plain+`\x00\xff\u00a0`, visible([]byte("\uFEFF"+plain+"\x00\xff\u00a0")))
	require.Equal(t, strings.Repeat("名", excerptBytes/3)+"…", excerpt([]byte(strings.Repeat("名", excerptBytes))))
}
