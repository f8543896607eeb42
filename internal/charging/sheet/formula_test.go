package sheet

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/transform"
)

func TestAFormulaMayArriveInPieces(t *testing.T) {
	text, err := io.ReadAll(transform.NewReader(iotest.OneByteReader(strings.NewReader(`="a=",b=`)), &formulaCells{}))
	require.NoError(t, err)
	require.Equal(t, `"a=",b=`, string(text))
}
