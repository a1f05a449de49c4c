package transform

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"tailrace/internal/change"
)

// interval has the three parts that do not convert into each other.
type interval struct{ months, days, seconds big.Rat }

const secondsInDay = 86400

// unit is so many of one of an interval's parts.
type unit struct {
	names string
	part  func(*interval) *big.Rat
	size  *big.Rat
}

func inMonths(v *interval) *big.Rat  { return &v.months }
func inDays(v *interval) *big.Rat    { return &v.days }
func inSeconds(v *interval) *big.Rat { return &v.seconds }

var (
	units = []unit{
		{" y yr yrs year years ", inMonths, big.NewRat(12, 1)},
		{" mon mons month months ", inMonths, big.NewRat(1, 1)},
		{" w week weeks ", inDays, big.NewRat(7, 1)},
		{" d day days ", inDays, big.NewRat(1, 1)},
		{" h hr hrs hour hours ", inSeconds, big.NewRat(3600, 1)},
		{" m min mins minute minutes ", inSeconds, big.NewRat(60, 1)},
		{" s sec secs second seconds ", inSeconds, big.NewRat(1, 1)},
		{" ms msec msecs millisecond milliseconds ", inSeconds, big.NewRat(1, 1e3)},
		{" us usec usecs microsecond microseconds ", inSeconds, big.NewRat(1, 1e6)},
	}
	// intervalTerm is a clock, or a number and its unit.
	intervalTerm = regexp.MustCompile(`^[\s,]*([+-]?)(?:(\d{1,18}):([0-5]?\d)(?::([0-5]?\d(?:\.\d{1,30})?))?|(\d{1,18}(?:\.\d{1,30})?)\s*([a-z]+))`)
	// intervalEnd is the last field of a type, and its digits.
	intervalEnd = regexp.MustCompile(`(year|month|day|hour|minute|second|interval|time)(?:\((\d)\))?$`)
)

// asInterval reads PostgreSQL's spellings and ISO 8601, and gives the canonical text of what a column of the type keeps.
func asInterval(text string, to change.Type) (string, bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	field, digits := "", 6
	if end := intervalEnd.FindStringSubmatch(strings.ToLower(to.Native)); end != nil {
		if field = end[1]; end[2] != "" {
			digits = int(end[2][0] - '0')
		} else if field == "time" {
			digits = 0
		}
	}
	// MySQL's TIME has only a clock, and reads a bare number in its own way.
	clock := field == "time"
	if !clock && (text == "infinity" || text == "-infinity") {
		return text, true
	}
	if !clock && plainDecimal.MatchString(text) {
		text += "s"
	}
	v, ok := parseInterval(text)
	if !ok || clock && v.months.Sign() != 0 {
		return "", false
	}
	spill(&v.months, &v.days, 30)
	spill(&v.days, &v.seconds, secondsInDay)
	if clock {
		v.seconds.Add(&v.seconds, v.days.Mul(&v.days, big.NewRat(secondsInDay, 1)))
		v.days.SetInt64(0)
	}
	v.cut(field, digits)
	return v.text(digits)
}

func parseInterval(text string) (*interval, bool) {
	if iso, ok := strings.CutPrefix(text, "p"); ok {
		date, clock, _ := strings.Cut(iso, "t")
		text = strings.ReplaceAll(date, "m", "mon") + clock
	}
	text, ago := strings.CutSuffix(strings.TrimPrefix(text, "@"), " ago")
	v, empty := new(interval), text == ""
	add := func(negative bool, number, name string) bool {
		for _, u := range units {
			if n, ok := new(big.Rat).SetString(number); ok && strings.Contains(u.names, " "+name+" ") {
				if negative != ago {
					n.Neg(n)
				}
				u.part(v).Add(u.part(v), n.Mul(n, u.size))
				return true
			}
		}
		return false
	}
	for text != "" {
		term := intervalTerm.FindStringSubmatch(text)
		if term == nil {
			return nil, false
		}
		if negative := term[1] == "-"; term[2] != "" {
			add(negative, term[2], "h")
			add(negative, term[3], "m")
			add(negative, term[4], "s")
		} else if !add(negative, term[5], term[6]) {
			return nil, false
		}
		text = text[len(term[0]):]
	}
	return v, !empty
}

// truncate moves n towards zero, to a multiple of step, and returns what it took off.
func truncate(n, step *big.Rat) *big.Rat {
	steps := new(big.Rat).Quo(n, step)
	steps.SetInt(new(big.Int).Quo(steps.Num(), steps.Denom())).Mul(steps, step)
	rest := new(big.Rat).Sub(n, steps)
	n.Set(steps)
	return rest
}

// spill leaves a part whole, and gives its fraction to the next.
func spill(part, next *big.Rat, ratio int64) {
	fraction := truncate(part, big.NewRat(1, 1))
	next.Add(next, fraction.Mul(fraction, big.NewRat(ratio, 1)))
}

// cut drops what is finer than a type's last field.
func (v *interval) cut(field string, digits int) {
	switch field {
	case "year":
		truncate(&v.months, big.NewRat(12, 1))
		fallthrough
	case "month":
		v.days.SetInt64(0)
		fallthrough
	case "day":
		v.seconds.SetInt64(0)
	case "hour":
		truncate(&v.seconds, big.NewRat(3600, 1))
	case "minute":
		truncate(&v.seconds, big.NewRat(60, 1))
	default:
		truncate(&v.seconds, new(big.Rat).SetFrac(big.NewInt(1), new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(digits)), nil)))
	}
}

// text marks a positive part that follows a negative one, as PostgreSQL does.
func (v *interval) text(digits int) (string, bool) {
	backwards := v.seconds.Sign() < 0
	fraction := truncate(v.seconds.Abs(&v.seconds), big.NewRat(1, 1))
	if !v.months.Num().IsInt64() || !v.days.Num().IsInt64() || !v.seconds.Num().IsInt64() {
		return "", false
	}
	months, days, seconds := v.months.Num().Int64(), v.days.Num().Int64(), v.seconds.Num().Int64()
	var parts []string
	sign := ""
	for i, n := range []int64{months / 12, months % 12, days} {
		if n == 0 {
			continue
		}
		name := []string{"year", "mon", "day"}[i]
		if n != 1 {
			name += "s"
		}
		if n < 0 {
			parts, sign = append(parts, fmt.Sprintf("%d %s", n, name)), "+"
		} else {
			parts, sign = append(parts, fmt.Sprintf("%s%d %s", sign, n, name)), ""
		}
	}
	if backwards {
		sign = "-"
	}
	if parts == nil || seconds != 0 || fraction.Sign() != 0 {
		after := strings.TrimRight(fraction.FloatString(digits)[1:], ".0")
		parts = append(parts, fmt.Sprintf("%s%02d:%02d:%02d%s", sign, seconds/3600, seconds/60%60, seconds%60, after))
	}
	return strings.Join(parts, " "), true
}
