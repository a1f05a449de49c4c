// Package webhook posts changes to an HTTP endpoint, in batches and in order.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/destination/message"
	"tailrace/internal/fault"
)

const (
	// attempts is how often one request is made, before the flow starts again from its checkpoint.
	attempts  = 6
	firstWait = 250 * time.Millisecond
	// Only a request of one change is larger than bodyBytes, which is what common servers take.
	bodyBytes = 1_000_000
	// firstBatch is the most changes in a request until the endpoint has shown that it is quick.
	firstBatch = 500
)

// Config describes the endpoint.
type Config struct {
	URL     string
	Headers map[string]string
	// Secret, unless empty, signs each request.
	Secret string
	// Batch is the most changes in one request.
	Batch   int
	Timeout time.Duration
	Log     *slog.Logger
}

type publisher struct {
	Config
	client *http.Client
	// size is the most changes in the next request, and taken the most that one is trusted to hold.
	size, taken int
}

// New returns the publisher. It sends nothing until there are changes.
func New(c Config) message.Publisher {
	return &publisher{Config: c, size: firstBatch, taken: firstBatch, client: &http.Client{
		Timeout: c.Timeout,
		// A redirect would take the rows to an address that the flow file does not name.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func (p *publisher) Close() { p.client.CloseIdleConnections() }

// Check only connects, since any request might be taken for a delivery.
func (p *publisher) Check(ctx context.Context) ([]fault.Finding, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.URL, nil)
	if err != nil {
		return nil, classify(err)
	}
	to := request.URL
	if proxy, _ := http.ProxyFromEnvironment(request); proxy != nil {
		to = proxy
	}
	port := to.Port()
	if port == "" {
		port = to.Scheme
	}
	conn, err := (&net.Dialer{Timeout: p.Timeout}).DialContext(ctx, "tcp", net.JoinHostPort(to.Hostname(), port))
	if err != nil {
		return nil, classify(err)
	}
	return nil, conn.Close()
}

// classify leaves the URL out, since its path may be a secret.
func classify(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("the endpoint's certificate is not trusted: correct the URL, or name its authority in SSL_CERT_FILE: %w", err)
	}
	return fault.Transient.Errorf("destination: %w", err)
}

var errTooLarge = errors.New("the request is too large")

func (p *publisher) Publish(ctx context.Context, messages []message.Message) error {
	for len(messages) > 0 {
		request, n := body(messages[:min(len(messages), p.size, p.Batch)])
		began := time.Now()
		switch err := p.deliver(ctx, request); {
		case err == nil:
			messages = messages[n:]
			p.resize(n, time.Since(began))
		case n > p.taken && ctx.Err() == nil:
			// Not every endpoint says 413 when it is given too much.
			p.Batch = p.taken
		case n > firstBatch && fault.ClassOf(err) == fault.NeedsPerson:
			// It has taken as many changes, but those may have been smaller.
			p.Batch = max(n/2, firstBatch)
		case errors.Is(err, errTooLarge) && n > 1:
			p.Batch = n / 2
		case errors.Is(err, errTooLarge):
			return fault.NeedsPerson.Errorf("the endpoint refuses a record of %s, of %d bytes, as too large: "+
				"raise its limit, or leave a column out with source.exclude_columns; nothing is lost", messages[0].Table.Name, len(messages[0].Body))
		default:
			return err
		}
	}
	return nil
}

// resize follows a request of n changes. Each costs a round trip, so they grow while they end far within the timeout.
func (p *publisher) resize(n int, took time.Duration) {
	p.taken = max(p.taken, n)
	if took < p.Timeout/30 {
		p.size = max(p.size, 2*n)
	} else if took > p.Timeout/4 {
		p.size = max(n/2, firstBatch)
	}
}

// body is a JSON array with an object for each of the first n messages, which are as many as fit.
func body(messages []message.Message) (out []byte, n int) {
	var table *change.Table
	var key []byte
	const keyAndNames = 96 // enough for most
	out = append(make([]byte, 0, min(len(messages)*(keyAndNames+len(messages[0].ID)+len(messages[0].Body)), bodyBytes+bodyBytes/16)), '[')
	for _, m := range messages {
		if m.Table != table {
			table = m.Table
			key, _ = json.Marshal(table.Stream()) // a string always encodes
		}
		start := len(out)
		out = append(append(out, `{"id":"`...), m.ID...)
		out = append(append(out, `","key":`...), key...)
		out = append(append(out, `,"data":`...), m.Body...)
		if out = append(out, '}', ','); len(out) > bodyBytes && n > 0 {
			out = out[:start]
			break
		}
		n++
	}
	out[len(out)-1] = ']'
	return out, n
}

// deliver posts one body until the endpoint takes it, or refuses it for good.
func (p *publisher) deliver(ctx context.Context, body []byte) error {
	var stall destination.Stall
	defer stall.End()
	for attempt := 1; ; attempt++ {
		asked, err := p.post(ctx, body)
		if fault.ClassOf(err) != fault.Transient || ctx.Err() != nil {
			return err
		}
		wait := max(asked, firstWait<<min(attempt-1, attempts))
		// For as long as the endpoint says when to come back, it is alive.
		if attempt >= attempts && asked == 0 {
			return err
		}
		p.Log.Warn("posting again", "in", wait, "error", err)
		if err := stall.Wait(ctx, wait, err); err != nil {
			return err
		}
	}
}

// post returns how long the endpoint asks us to wait, if it does.
func (p *publisher) post(ctx context.Context, body []byte) (time.Duration, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.URL, bytes.NewReader(body))
	if err != nil {
		return 0, classify(err)
	}
	sum := sha256.Sum256(body)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "tailrace")
	request.Header.Set("Idempotency-Key", hex.EncodeToString(sum[:16]))
	if p.Secret != "" {
		now := strconv.FormatInt(time.Now().Unix(), 10)
		mac := hmac.New(sha256.New, []byte(p.Secret))
		mac.Write([]byte(now + "."))
		mac.Write(body)
		request.Header.Set("Tailrace-Signature", "t="+now+",sha256="+hex.EncodeToString(mac.Sum(nil)))
	}
	for name, value := range p.Headers {
		request.Header.Set(name, value)
	}
	response, err := p.client.Do(request)
	if err != nil {
		return 0, classify(err)
	}
	defer response.Body.Close()
	// Reading the answer lets the connection be used again. It is not shown, since it may echo a secret.
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10)

	switch code := response.StatusCode; {
	case code/100 == 2:
		return 0, nil
	case code == http.StatusRequestEntityTooLarge:
		return 0, errTooLarge
	case code/100 == 5, code == http.StatusTooManyRequests, code == http.StatusRequestTimeout, code == http.StatusTooEarly, code == http.StatusConflict:
		return retryAfter(response.Header.Get("Retry-After")), fault.Transient.Errorf("the endpoint answers %d %s", code, http.StatusText(code))
	default:
		return 0, fault.NeedsPerson.Errorf("the endpoint answers %d %s: correct destination.url or destination.http, or the endpoint, "+
			"and run the flow again; nothing is lost", code, http.StatusText(code))
	}
}

// retryAfter reads a number of seconds, or a date.
func retryAfter(text string) time.Duration {
	if seconds, err := strconv.ParseUint(text, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(text); err == nil {
		return max(time.Until(at), 0)
	}
	return 0
}
