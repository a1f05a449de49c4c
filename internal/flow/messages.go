package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"strings"
	"time"

	"tailrace/internal/destination"
	"tailrace/internal/destination/message"
	"tailrace/internal/destination/message/amqp"
	"tailrace/internal/destination/message/nats"
	"tailrace/internal/destination/message/webhook"
	"tailrace/internal/fault"
)

type messageDestination struct {
	NATS NATS `key:"nats" for:"NATS"`
	AMQP AMQP `key:"amqp" for:"AMQP"`
	HTTP HTTP `key:"http" for:"HTTP"`
}

// NATS is what only a JetStream destination has.
type NATS struct {
	Prefix   Subject `key:"prefix" example:"cdc.shop" doc:"What each subject starts with, before the CDC key. By default, tailrace and the flow's name."`
	Stream   string  `key:"stream" example:"SHOP" doc:"The stream to make, if none takes those subjects. By default, named after the flow."`
	Replicas int     `key:"replicas" default:"1" min:"1" max:"5" doc:"How many servers keep a stream that the flow makes."`
}

// Subject is a NATS subject with no wildcard.
type Subject string

var plainSubject = regexp.MustCompile(`^[^\s.*>]+(\.[^\s.*>]+)*$`)

// UnmarshalText checks the subject.
func (s *Subject) UnmarshalText(text []byte) error {
	if *s = Subject(text); !plainSubject.Match(text) {
		return errors.New("must be words with dots between them, and no spaces or wildcards")
	}
	return nil
}

// AMQP is what only an AMQP destination has.
type AMQP struct {
	Exchange string `key:"exchange" default:"tailrace" doc:"The exchange, which is made as a durable topic exchange if it is missing. The routing key is the CDC key."`
}

// HTTP is what only an HTTP destination has.
type HTTP struct {
	Headers map[string]HeaderValue `key:"headers" example:"{Authorization: \"Bearer ${TOKEN}\"}" secret:"true" doc:"Headers to add to each request."`
	Secret  string                 `key:"secret" example:"${WEBHOOK_SECRET}" secret:"true" doc:"The key by which each request is signed."`
	Batch   int                    `key:"batch" default:"8000" min:"1" max:"8000" doc:"The most changes in one request, which also stays within 1 MB. Requests grow past 500 only while the endpoint is quick."`
	Timeout time.Duration          `key:"timeout" default:"30s" doc:"How long the endpoint has to answer."`
}

// HeaderValue is a text that cannot end its header.
type HeaderValue string

// UnmarshalText checks the value.
func (v *HeaderValue) UnmarshalText(text []byte) error {
	if *v = HeaderValue(strings.TrimSpace(string(text))); strings.ContainsFunc(string(*v), func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return errors.New("must be one line of text")
	}
	return nil
}

var (
	natsScheme = scheme{
		form: server, database: func(string) (string, error) { return "nats", nil },
		namesFile:   func(key, _ string) bool { return key == "credentials" || key == "ca" },
		destination: messages("NATS", connectNATS),
	}
	amqpScheme = scheme{
		form: server, database: func(string) (string, error) { return "amqp", nil },
		namesFile:   func(key, _ string) bool { return key == "cacertfile" || key == "certfile" || key == "keyfile" },
		destination: messages("AMQP", connectAMQP),
	}
	httpScheme     = scheme{form: web, destination: messages("HTTP", connectHTTP)}
	messageSchemes = map[string]scheme{"nats": natsScheme, "amqp": amqpScheme, "amqps": amqpScheme, "http": httpScheme, "https": httpScheme}
)

func messages(family string, connect func(context.Context, end) (message.Publisher, error)) destinationAdapter {
	return destinationAdapter{family, func(_ context.Context, e end) (destination.Destination, error) {
		return message.New(message.Config{
			Flow: string(e.Name), Selection: fmt.Sprintf("%q %q", e.Source.Tables, e.Source.Exclude), StateDir: e.workDir(), Shared: e.sharedLedger(),
			Records: e.records(true),
			Connect: func(ctx context.Context) (message.Publisher, error) { return connect(ctx, e) },
		}), nil
	}}
}

func connectNATS(ctx context.Context, e end) (message.Publisher, error) {
	u, settings, name := e.Destination.URL, e.Destination.NATS, strings.ReplaceAll(string(e.unsharded()), ".", "_")
	config := nats.Config{
		Servers: strings.Split(u.hosts, ","), User: unescape(u.user), Password: unescape(u.password), Replicas: settings.Replicas,
		Prefix: cmp.Or(string(settings.Prefix), "tailrace."+name), Stream: cmp.Or(settings.Stream, "tailrace_"+name),
	}
	_, query, _ := strings.Cut(e.url, "?")
	params, _ := url.ParseQuery(query) // the flow file's reader has checked it
	for key := range params {
		switch value := params.Get(key); key {
		case "credentials":
			config.Credentials = value
		case "ca":
			config.RootCA = value
		case "tls":
			config.TLS = value != "false"
		default:
			return nil, fault.Usage.Errorf("a NATS URL has no parameter %s: it takes credentials, ca and tls", key)
		}
	}
	return nats.Connect(ctx, config)
}

func connectAMQP(ctx context.Context, e end) (message.Publisher, error) {
	return amqp.Connect(ctx, amqp.Config{URL: e.url, Exchange: e.Destination.AMQP.Exchange, Log: e.logger()})
}

var headerName = regexp.MustCompile(`^[\w-]+$`)

func connectHTTP(_ context.Context, e end) (message.Publisher, error) {
	settings, headers := e.Destination.HTTP, map[string]string{}
	for name, value := range settings.Headers {
		if headers[name] = string(value); !headerName.MatchString(name) {
			return nil, fault.Usage.Errorf("a name in destination.http.headers has more than letters, digits and hyphens: correct it")
		}
	}
	return webhook.New(webhook.Config{
		URL: e.url, Headers: headers, Secret: settings.Secret, Batch: settings.Batch, Timeout: settings.Timeout,
		Log: e.logger(),
	}), nil
}

func (e end) logger() *slog.Logger { return cmp.Or(e.Log, slog.New(slog.DiscardHandler)) }
