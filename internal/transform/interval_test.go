package transform

import (
	"testing"

	"tailrace/internal/change"
)

func TestIntervalsTakeTheirColumnsSpelling(t *testing.T) {
	for _, c := range []struct{ native, text, want string }{
		{"interval", "08:09:09.08", "08:09:09.08"},
		{"interval", "-1 years -2 mons +3 days -04:05:06", "-1 years -2 mons +3 days -04:05:06"},
		{"interval", "-infinity", "-infinity"},
		{"interval year", "18 mons 3 days", "1 year"},
		{"interval hour to minute", "3725 s", "01:02:00"},
		{"INTERVAL DAY(2) TO SECOND(9)", "1 day 00:00:00.123456789", "1 day 00:00:00.123456789"},
		{"time", "2 days 1:2:3.9", "49:02:03"},
		{"time(2)", "-1:02:03.456", "-01:02:03.45"},
		{"time", "1 mon", ""},
		{"time", "123000", ""},
		{"interval", "", ""},
		{"interval", "P", ""},
		{"interval", "3 fortnights", ""},
		{"interval", "1 02:00:00", ""},
		{"interval", "999999999999999999 years", ""},
	} {
		if got, ok := asInterval(c.text, change.Type{Kind: change.Interval, Native: c.native}); ok != (c.want != "") || ok && got != c.want {
			t.Errorf("%q as %s is %q (%t), want %q", c.text, c.native, got, ok, c.want)
		}
	}
}
