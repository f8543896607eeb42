package books

import (
	"strings"

	"github.com/bojanz/currency"

	"github.com/meterd/meterd/billing"
)

// usualPlaces are those of most currencies.
const usualPlaces = 2

// rules turn totals into a statement's lines. A closing stores them, so that no upgrade changes a closed month.
type rules struct {
	// Places holds each currency whose places are not the usual ones.
	Places map[string]int32 `json:"places"`
	// byPrefix takes every id that starts with [SimulatedPrefix] for a simulated device.
	byPrefix bool
}

func (r *rules) places(code string) int32 {
	if places, unusual := r.Places[code]; unusual {
		return places
	}
	return usualPlaces
}

func currentRules() *rules {
	r := &rules{Places: map[string]int32{}}
	for _, code := range currency.GetCurrencyCodes() {
		if places := billing.CurrencyPlaces(code); places != usualPlaces {
			r.Places[code] = places
		}
	}
	return r
}

// firstReleaseRules are those of a closing that stores none. The places are CLDR 32's.
func firstReleaseRules() *rules {
	r := &rules{Places: map[string]int32{}, byPrefix: true}
	for places, codes := range map[int32]string{
		0: `ADP AFN ALL AMD BIF BYR CLP COP DJF ESP GNF GYD IDR IQD IRR ISK ITL JPY KMF KPW KRW LAK LBP LUF MGA MGF
			MMK MNT MRO MUR PKR PYG RSD RWF SLL SOS STD SYP TMM TRL TZS UGX UYI UZS VND VUV XAF XOF XPF YER ZMK ZWD`,
		3: "BHD JOD KWD LYD OMR TND",
		4: "CLF",
	} {
		for code := range strings.FieldsSeq(codes) {
			r.Places[code] = places
		}
	}
	return r
}
