package transform

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"tailrace/internal/change"
)

// conversions are the types that an extra column can have. A mirror of the
// source's own engine goes by Native, so MySQL's name is given where it differs.
var conversions = map[string]struct {
	change.Type
	mysql string
}{
	"integer":   {change.Type{Kind: change.Int, Size: 32, Native: "integer"}, "int"},
	"long":      {change.Type{Kind: change.Int, Size: 64, Native: "bigint"}, ""},
	"numeric":   {change.Type{Kind: change.Decimal, Native: "numeric"}, "decimal(65,30)"},
	"float":     {change.Type{Kind: change.Float, Size: 32, Native: "real"}, "float"},
	"double":    {change.Type{Kind: change.Float, Size: 64, Native: "double precision"}, "double"},
	"varchar":   {change.Type{Kind: change.Text, Native: "text"}, "longtext"},
	"boolean":   {change.Type{Kind: change.Bool, Native: "boolean"}, "tinyint(1)"},
	"bit":       {change.Type{Kind: change.Bool, Native: "boolean"}, "tinyint(1)"},
	"timestamp": {change.Type{Kind: change.TimestampTZ, Scale: 6, Native: "timestamp with time zone"}, "timestamp(6)"},
	"time":      {change.Type{Kind: change.Time, Scale: 6, Native: "time without time zone"}, "time(6)"},
	"date":      {change.Type{Kind: change.Date, Native: "date"}, ""},
}

func isMySQL(engine string) bool { return engine == "mysql" || engine == "mariadb" }

func typeOf(engine, name string) change.Type {
	c := conversions[name]
	if isMySQL(engine) {
		c.Native = cmp.Or(c.mysql, c.Native)
	}
	return c.Type
}

// textType holds that many characters, or any number for zero.
func textType(engine string, size int) change.Type {
	const longestVarchar = 16383
	t := typeOf(engine, "varchar")
	switch {
	case size == 0 || size > longestVarchar:
	case engine == "postgres":
		t.Size, t.Native = size, fmt.Sprintf("character varying(%d)", size)
	default:
		t.Size, t.Native = size, fmt.Sprintf("varchar(%d)", size)
	}
	return t
}

var (
	// layouts write canonical text.
	layouts = map[change.Kind]string{
		change.Date:        time.DateOnly,
		change.Time:        "15:04:05.999999",
		change.Timestamp:   "2006-01-02 15:04:05.999999",
		change.TimestampTZ: "2006-01-02 15:04:05.999999+00",
	}
	plainDecimal = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?$`)
	// forms are the canonical texts that are checked rather than rewritten.
	forms = map[change.Kind]*regexp.Regexp{
		change.UUID:  regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`),
		change.Bytes: regexp.MustCompile(`^\\x([0-9a-f]{2})*$`),
	}
	truths = map[string]string{"true": "t", "t": "t", "1": "t", "false": "f", "f": "f", "0": "f"}
)

func appendTime(dst []byte, kind change.Kind, t time.Time) []byte {
	if kind == change.TimestampTZ {
		t = t.UTC()
	}
	return t.AppendFormat(dst, layouts[kind])
}

// convert appends a value as a type's canonical text. Its error never quotes the value.
func convert(dst []byte, from node, to change.Type, zone *time.Location) ([]byte, error) {
	text, ok := from.asText(), true
	switch to.Kind {
	case change.Int:
		if from.kind == change.Bool {
			text = strconv.Itoa(strings.Count(from.text, "t"))
		}
		text, ok = asInteger(text, to.Size)
	case change.Decimal:
		if !plainDecimal.MatchString(text) {
			f, err := strconv.ParseFloat(text, 64)
			text, ok = strconv.FormatFloat(f, 'f', -1, 64), err == nil && !math.IsInf(f, 0) && !math.IsNaN(f)
		}
		if ok && to.Size > 0 {
			text = rounded(text, max(to.Scale, 0))
		}
		if strings.Trim(text, "-0.") == "" {
			text = strings.TrimPrefix(text, "-")
		}
	case change.Float:
		text, ok = asFloat(text, cmp.Or(to.Size, 64))
	case change.Bool:
		text, ok = truths[strings.ToLower(text)]
	case change.JSON, change.Document:
		ok = json.Valid([]byte(text)) && (to.Kind == change.JSON || strings.HasPrefix(text, "{"))
	case change.Date, change.Time, change.Timestamp, change.TimestampTZ:
		var t time.Time
		if t, ok = asTime(text, zone, to.Kind == change.Time); ok && from.kind != to.Kind {
			return appendTime(dst, to.Kind, t.Truncate(time.Duration(math.Pow10(9-to.Scale)))), nil
		}
		text, ok = cutFraction(text, to.Scale), from.kind == to.Kind
	case change.TimeTZ:
		text, ok = cutFraction(text, to.Scale), from.kind == to.Kind
	case change.Interval:
		text, ok = asInterval(text, to)
	case change.Other:
		text = asAddress(text, to.Native)
	case change.Text:
	default:
		ok = from.kind == to.Kind || forms[to.Kind] != nil && forms[to.Kind].MatchString(text)
	}
	if !ok {
		return nil, fmt.Errorf("is not of type %s", to.Native)
	}
	return append(dst, text...), nil
}

// rounded gives a plain decimal that many digits after its point, as its column would. Else each
// destination would do something else with the digits that arithmetic in floats adds.
func rounded(text string, scale int) string {
	exact, _ := new(big.Rat).SetString(text)
	return exact.FloatString(scale)
}

// cutFraction leaves a time in canonical text at most that many digits after its point.
func cutFraction(text string, scale int) string {
	whole, after, _ := strings.Cut(text, ".")
	rest := strings.TrimLeft(after, "0123456789")
	if len(after)-len(rest) <= scale {
		return text
	}
	return whole + strings.TrimRight("."+after[:scale], ".0") + rest
}

// asAddress spells a network's or a device's address as its type does. Any other text is for the destination to judge.
func asAddress(text, native string) string {
	prefix, err := netip.ParsePrefix(text)
	if host, notHost := netip.ParseAddr(text); notHost == nil && host.Zone() == "" {
		prefix, err = netip.PrefixFrom(host, host.BitLen()), nil
	}
	switch {
	case native == "macaddr":
		if mac, err := net.ParseMAC(text); err == nil {
			return mac.String()
		}
	case err != nil:
	case native == "inet" && prefix.IsSingleIP():
		return prefix.Addr().String()
	case native == "inet", native == "cidr":
		return prefix.String()
	}
	return text
}

func asInteger(text string, bits int) (string, bool) {
	n, ok := new(big.Int).SetString(text, 10)
	if !ok {
		return "", false
	}
	if text = n.String(); n.Sign() < 0 {
		n.Not(n)
	}
	return text, bits == 0 || n.BitLen() < bits
}

func asFloat(text string, bits int) (string, bool) {
	f, err := strconv.ParseFloat(text, bits)
	switch {
	case math.IsInf(f, 1):
		return "Infinity", err == nil
	case math.IsInf(f, -1):
		return "-Infinity", err == nil
	}
	return string(change.AppendFloat(nil, f, bits)), err == nil
}

// asTime reads Unix milliseconds or ISO 8601, and gives the time in the zone.
func asTime(text string, zone *time.Location, clock bool) (time.Time, bool) {
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil {
		t := time.UnixMilli(millis).In(zone)
		return t, t.Year() >= 1 && t.Year() <= 9999
	}
	text = strings.Replace(text, "T", " ", 1)
	for _, layout := range []string{time.DateTime + "Z07:00", time.DateTime + "Z07", time.DateTime, time.DateOnly, time.TimeOnly} {
		if t, err := time.ParseInLocation(layout, text, zone); err == nil && (clock || layout != time.TimeOnly) {
			return t.In(zone), true
		}
	}
	return time.Time{}, false
}
