package webhook

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination/message"
	"tailrace/internal/testenv"
)

func numbered(count, size int) []message.Message {
	messages, table := make([]message.Message, count), &change.Table{Name: change.Name{Table: "t"}}
	for i := range messages {
		messages[i] = message.Message{Table: table, ID: []byte(strconv.Itoa(i)), Body: []byte(`"` + strings.Repeat("x", size) + `"`)}
	}
	return messages
}

// post publishes numbered messages to an endpoint that takes no more than most at once, and returns each request's count.
func post(t *testing.T, batch, most, count, size int) (counts []int) {
	next := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text, _ := io.ReadAll(r.Body)
		var changes []struct{ ID string }
		if err := json.Unmarshal(text, &changes); err != nil || len(changes) > 1 && len(text) > bodyBytes {
			t.Errorf("a request of %d bytes: %v", len(text), err)
		}
		if counts = append(counts, len(changes)); len(changes) > most {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		for _, c := range changes {
			if c.ID != strconv.Itoa(next) {
				t.Errorf("got %s, not %d", c.ID, next)
			}
			next++
		}
	}))
	testenv.Must(t, New(Config{URL: server.URL, Batch: batch, Timeout: time.Hour}).Publish(t.Context(), numbered(count, size)))
	if server.Close(); next != count {
		t.Errorf("%d of %d changes arrived", next, count)
	}
	return counts
}

func TestRequestSizes(t *testing.T) {
	for name, c := range map[string]struct {
		batch, most, count, size int
		want                     []int
	}{
		"they grow":                    {8000, 8000, 8000, 1, []int{500, 1000, 2000, 4000, 500}},
		"up to the setting":            {700, 8000, 2000, 1, []int{500, 700, 700, 100}},
		"or to what the endpoint took": {8000, 1500, 4000, 1, []int{500, 1000, 2000, 1000, 1000, 500}},
		"within a megabyte":            {8000, 8000, 5, 400_000, []int{2, 2, 1}},
		"but for a single record":      {8000, 8000, 2, 2 * bodyBytes, []int{1, 1}},
	} {
		if got := post(t, c.batch, c.most, c.count, c.size); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAGrownRequestThatIsRefusedForItsBytesShrinksAgain(t *testing.T) {
	var taken int
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if text, _ := io.ReadAll(r.Body); len(text) > 250_000 {
			w.WriteHeader(http.StatusBadRequest)
		} else {
			taken += strings.Count(string(text), `"id"`)
		}
	}))
	p := New(Config{URL: server.URL, Batch: 8000, Timeout: time.Hour})
	testenv.Must(t, p.Publish(t.Context(), numbered(3500, 1)))
	testenv.Must(t, p.Publish(t.Context(), numbered(2000, 300)))
	if server.Close(); taken != 5500 {
		t.Errorf("%d changes arrived", taken)
	}
}

func TestASlowEndpointGetsNoMore(t *testing.T) {
	p := New(Config{Timeout: 30 * time.Second}).(*publisher)
	for _, step := range []struct {
		took time.Duration
		want int
	}{{2 * time.Second, 500}, {0, 1000}, {0, 2000}, {2 * time.Second, 2000}, {10 * time.Second, 1000}} {
		if p.resize(p.size, step.took); p.size != step.want {
			t.Fatalf("after %s: got %d, want %d", step.took, p.size, step.want)
		}
	}
}
