// Package lookup reads δ from what `disa sink` keeps in Redis. docs/serving.md says how to call it.
package lookup

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/blake2b"
)

var special = regexp.MustCompile(`["\\\x00-\x1f]`)
var short = map[string]string{`"`: `\"`, `\`: `\\`, "\b": `\b`, "\f": `\f`, "\n": `\n`, "\r": `\r`, "\t": `\t`}

// Key goes after topic_prefix. json.Marshal would escape too much.
func Key(user, category string) string {
	escape := func(c string) string {
		if s, ok := short[c]; ok {
			return s
		}
		return fmt.Sprintf(`\u%04x`, c[0])
	}
	return fmt.Sprintf(`disa:action:["%s","%s"]`,
		special.ReplaceAllStringFunc(user, escape), special.ReplaceAllStringFunc(category, escape))
}

// Lookup returns δ and the action's id, which is empty if there is none.
func Lookup(serving, action []byte, scenario string, nowMs int64) (float64, string) {
	var s struct {
		V    int
		Mode string
		Ramp float64
	}
	var a struct {
		V, Ts, Expires_at, Ramp_bucket int64
		Id                             string
		Gap_edges_ms                   []int64
		Plan                           map[string][]float64
	}
	if json.Unmarshal(action, &a) != nil || a.V != 1 || nowMs > a.Expires_at {
		return 1, ""
	}
	row, ok := a.Plan[scenario]
	if !ok {
		row, ok = a.Plan["*"]
	}
	if ok && (len(row) != len(a.Gap_edges_ms)+1 || slices.Min(row) <= 0) {
		return 1, ""
	}
	live := json.Unmarshal(serving, &s) == nil && s.V == 1 && s.Mode == "live"
	if !ok || !live || float64(a.Ramp_bucket) >= math.RoundToEven(s.Ramp/100*10000) {
		return 1, a.Id
	}
	column, _ := slices.BinarySearch(a.Gap_edges_ms, nowMs-a.Ts+1) // edges up to the gap
	return row[column], a.Id
}

type Deal struct {
	Strategies []struct {
		Name string
		Plan map[string]float64
	}
	Experiment struct {
		Salt                                      string
		Holdout, Ramp, Share, Control, Restrained float64
		Dealt                                     []float64
	}
	Categories map[string][3]float64
	Others     [3]float64
	Untreated  []string

	Advertiser_strategy string
	Advertisers         map[string]struct {
		Strategy  string
		Max_delta float64
	}
}

func digest(size int, text string) []byte {
	h, _ := blake2b.New(size, nil)
	h.Write([]byte(text))
	return h.Sum(nil)
}

// draws gives three numbers from 0 to 1.
func draws(text string) (float64, float64, float64) {
	d := digest(12, text)
	at := func(i int) float64 { return float64(binary.BigEndian.Uint32(d[i:])) / (1 << 32) }
	return at(0), at(4), at(8)
}

func (d *Deal) strategy(user, category string) int {
	e := d.Experiment
	joins, controls, _ := draws(e.Salt + "\x00experiment\x00" + user)
	restrains, picks, mixes := draws(e.Salt + "\x00strategy\x00" + user + "\x00" + category)
	mix, listed := d.Categories[category]
	if !listed {
		mix = d.Others
	}
	switch {
	case joins >= e.Share && mixes < mix[2]:
		return int(mix[0])
	case joins >= e.Share:
		return int(mix[1])
	case controls < e.Control:
		return 0
	case restrains < e.Restrained:
		return 1
	}
	end := 0.0
	for place, share := range e.Dealt {
		if end += share; picks < end {
			return place
		}
	}
	return 0
}

// Arm is "treatment", "holdout", "waiting", or empty for an id that is no one person's.
func Arm(serving []byte, d *Deal, user string) string {
	var s struct{ Ramp float64 }
	json.Unmarshal(serving, &s)
	if d.Experiment.Ramp > 0 {
		s.Ramp = min(s.Ramp, d.Experiment.Ramp)
	}
	hash := digest(16, d.Experiment.Salt+"\x00"+user)
	switch {
	case slices.Contains(d.Untreated, strings.ToLower(user)):
		return ""
	case float64(binary.BigEndian.Uint64(hash)) < d.Experiment.Holdout*(1<<64):
		return "holdout"
	case float64(binary.BigEndian.Uint64(hash[8:])%10000) < math.RoundToEven(s.Ramp/100*10000):
		return "treatment"
	}
	return "waiting"
}

// Limit keeps δ within what the ad's advertiser allows.
func Limit(serving []byte, d *Deal, advertiser string, delta float64) float64 {
	var s struct{ Deal string }
	if json.Unmarshal(serving, &s) != nil || s.Deal == "" {
		return delta
	}
	if d == nil {
		return 1
	}
	own, chosen := d.Advertisers[advertiser]
	if !chosen {
		own.Strategy = d.Advertiser_strategy
	}
	switch {
	case own.Strategy == "off":
		return 1
	case own.Strategy == "down-only":
		return min(delta, 1)
	case own.Max_delta > 0:
		return min(delta, own.Max_delta)
	}
	return delta
}

// Default returns δ and its id for a key that has no action.
func Default(serving []byte, d *Deal, user, category, scenario string) (float64, string) {
	var s struct {
		V          int
		Mode, Deal string
	}
	if d == nil || json.Unmarshal(serving, &s) != nil || s.V != 1 || s.Mode != "live" || s.Deal == "" {
		return 1, ""
	}
	strategy := d.Strategies[d.strategy(user, category)]
	if d.Experiment.Ramp == 0 || Arm(serving, d, user) != "treatment" || strategy.Plan == nil {
		return 1, ""
	}
	delta, ok := strategy.Plan[scenario]
	if !ok {
		delta = strategy.Plan["*"]
	}
	return delta, "default-" + strategy.Name
}

type Ad struct{ Bid, Pctr float64 }

// ClickPrices takes the ads in their final order. A price of -1 means a bid under the reserve.
func ClickPrices(ranked []Ad, secondPrice bool, reserve float64) []float64 {
	prices, bestBelow := make([]float64, len(ranked)), 0.0
	for i := len(ranked) - 1; i >= 0; i-- {
		ad := ranked[i]
		if ad.Bid < reserve {
			prices[i] = -1
			continue
		}
		prices[i] = ad.Bid
		if secondPrice && bestBelow == 0 {
			prices[i] = reserve
		} else if secondPrice && bestBelow < ad.Pctr*ad.Bid {
			prices[i] = min(ad.Bid, max(reserve, bestBelow/ad.Pctr))
		}
		bestBelow = max(bestBelow, ad.Pctr*ad.Bid)
	}
	return prices
}
