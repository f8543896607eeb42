package catalog

import (
	"io"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// termsBeforeShares say what a tariff meant before fees followed the contract.
var termsBeforeShares = []string{`fee_basis = "active"`, "prorate = false"}

// SpellOut copies the TOML file of a catalog that was stored before fees followed the contract, and adds the keys that
// keep its meaning to each tariff with a fee or a per. All else stays as it was typed, but that the copy is UTF-8.
func SpellOut(out io.Writer, toml io.Reader) error {
	s, err := newSplicer(toml)
	if err != nil {
		return err
	}
	// addBefore reports whether the pair is the one that the keys go in front of.
	addBefore := func(pair *unstable.Node, separator string) bool {
		key, offset := keyOf(pair)
		if key != "fee" && key != "per" {
			return false
		}
		s.replace(offset, offset, strings.Join(termsBeforeShares, separator)+separator)
		return true
	}
	var parser unstable.Parser
	parser.Reset(s.text)
	for atTop, inTariff := true, false; parser.NextExpression(); {
		switch key, _ := keyOf(parser.Expression()); {
		case parser.Expression().Kind != unstable.KeyValue:
			atTop, inTariff = false, key == "tariff"
		case inTariff:
			inTariff = !addBefore(parser.Expression(), "\n")
		case atTop && key == "tariff":
			for tariffs := parser.Expression().Value().Children(); tariffs.Next(); {
				for pairs, added := tariffs.Node().Children(), false; !added && pairs.Next(); {
					added = addBefore(pairs.Node(), ", ")
				}
			}
		}
	}
	if err := parser.Error(); err != nil {
		return err
	}
	return s.writeTo(out)
}

// keyOf returns the key of a pair or a header, and where it begins. A dotted one is returned empty.
func keyOf(expression *unstable.Node) (key string, offset int) {
	parts := expression.Key()
	if !parts.Next() || !parts.IsLast() {
		return "", 0
	}
	return string(parts.Node().Data), int(parts.Node().Raw.Offset)
}
