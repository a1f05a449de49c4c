// Package broker is the plumbing for Kafka: connections, errors and offsets.
package broker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"tailrace/internal/fault"
)

// Connection says how to reach a cluster.
type Connection struct {
	Brokers []string
	// Mechanism is plain, scram-sha-256 or scram-sha-512, or empty with no User.
	Mechanism, User, Password string
	TLS                       bool
	// CA, Cert and Key are the paths of PEM files. With no CA, the system's are trusted.
	CA, Cert, Key string
}

// Dial returns a client that has reached the cluster, and the options for more.
func (c Connection) Dial(ctx context.Context) (*kgo.Client, []kgo.Opt, error) {
	options, err := c.Options()
	if err != nil {
		return nil, nil, err
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return nil, nil, fault.Usage.Errorf("the Kafka URL: %w", err)
	}
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, nil, Classify(err)
	}
	return client, options, nil
}

// Options returns those that every client of the cluster has.
func (c Connection) Options() ([]kgo.Opt, error) {
	options := []kgo.Opt{
		kgo.SeedBrokers(c.Brokers...), kgo.ClientID("tailrace"), kgo.DisableClientMetrics(),
		// A topic that was just made should not have to wait for its leader to be known.
		kgo.MetadataMinAge(20 * time.Millisecond),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return 20 * time.Millisecond << min(tries, 6) }),
	}
	switch login := (scram.Auth{User: c.User, Pass: c.Password}); {
	case c.Mechanism == "" && c.User == "" && c.Password == "":
	case c.User == "":
		return nil, fault.Usage.Errorf("SASL needs a user: write kafka://user:password@host:port")
	case c.Mechanism == "plain":
		options = append(options, kgo.SASL(plain.Auth{User: c.User, Pass: c.Password}.AsMechanism()))
	case c.Mechanism == "scram-sha-256":
		options = append(options, kgo.SASL(login.AsSha256Mechanism()))
	case c.Mechanism == "scram-sha-512":
		options = append(options, kgo.SASL(login.AsSha512Mechanism()))
	default:
		return nil, fault.Usage.Errorf("a Kafka URL with a user needs sasl=plain, sasl=scram-sha-256 or sasl=scram-sha-512")
	}
	if !c.TLS {
		return options, nil
	}
	secure, err := c.tlsConfig()
	if err != nil {
		return nil, fault.Usage.Errorf("the Kafka URL's ca, cert or key: %w", err)
	}
	return append(options, kgo.DialTLSConfig(secure)), nil
}

func (c Connection) tlsConfig() (*tls.Config, error) {
	secure := &tls.Config{}
	if c.Cert != "" || c.Key != "" {
		pair, err := tls.LoadX509KeyPair(c.Cert, c.Key)
		if err != nil {
			return nil, err
		}
		secure.Certificates = []tls.Certificate{pair}
	}
	if c.CA == "" {
		return secure, nil
	}
	pem, err := os.ReadFile(c.CA)
	if secure.RootCAs = x509.NewCertPool(); err == nil && !secure.RootCAs.AppendCertsFromPEM(pem) {
		err = errors.New(c.CA + " holds no certificate in PEM")
	}
	return secure, err
}

// The remedies.
const (
	askForRights = "grant the flow's user the rights that docs/kafka.md lists"
	checkLogin   = "check the user, the password and sasl= in the Kafka URL"
	checkTopics  = "correct destination.kafka, or create the topic yourself"
	RaiseLimit   = "raise the topic's max.message.bytes, or leave the large column out; nothing is lost"
)

// remedies holds the errors that need a person.
var remedies = map[*kerr.Error]string{
	kerr.TopicAuthorizationFailed: askForRights, kerr.ClusterAuthorizationFailed: askForRights, kerr.TransactionalIDAuthorizationFailed: askForRights,
	kerr.GroupAuthorizationFailed: askForRights,
	kerr.SaslAuthenticationFailed: checkLogin, kerr.UnsupportedSaslMechanism: checkLogin, kerr.IllegalSaslState: checkLogin,
	kerr.InvalidReplicationFactor: checkTopics, kerr.InvalidPartitions: checkTopics, kerr.InvalidConfig: checkTopics, kerr.PolicyViolation: checkTopics,
	kerr.MessageTooLarge: RaiseLimit, kerr.RecordListTooLarge: RaiseLimit,
	kerr.InvalidTopicException:     "give the table another topic with transform.key",
	kerr.InvalidTransactionTimeout: "lower destination.kafka.transaction_timeout to the brokers' transaction.max.timeout.ms",
	kerr.InvalidRecord: "a compacted topic refuses records with no key, as of a truncate or a keyless table: " +
		"set its cleanup.policy to delete or, with envelope: debezium, set destination.debezium.truncates to false",
}

// aborted lists the errors which say that the cluster has ended our transaction. Either it
// timed out, or another process has claimed the flow, which the next Claim then finds.
var aborted = []*kerr.Error{kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.TransactionAbortable,
	kerr.InvalidProducerIDMapping, kerr.UnknownProducerID, kerr.OutOfOrderSequenceNumber, kerr.ConcurrentTransactions}

// IsAborted reports whether an error is one of those.
func IsAborted(err error) bool {
	code, _ := errors.AsType[*kerr.Error](err)
	return slices.Contains(aborted, code)
}

// Classify classes an error of the client's. One with a class keeps it.
func Classify(err error) error {
	code, _ := errors.AsType[*kerr.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case err == nil, fault.ClassOf(err) != fault.Failed, errors.Is(err, context.Canceled):
		return err
	case untrusted:
		return fault.NeedsPerson.Errorf("%w: name the broker as its certificate does, and its authority's PEM file with ca= in the URL", err)
	case remedies[code] != "":
		return fault.NeedsPerson.Errorf("%w\n  fix: %s", err, remedies[code])
	case code == kerr.CoordinatorNotAvailable:
		return fault.Transient.Errorf("%w If this lasts, see that transaction.state.log.replication.factor is no more than the number of brokers", err)
	case code != nil && !code.Retriable && !IsAborted(err):
		return err
	}
	return fault.Transient.Errorf("%w", err)
}

// Eventually tries until done, or until Patience is spent on errors that may pass.
func Eventually(ctx context.Context, try func() (done bool, err error)) error {
	for deadline := time.Now().Add(Patience); ; time.Sleep(10 * time.Millisecond) {
		done, err := try()
		switch {
		case err == nil && done:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil && (!kerr.IsRetriable(err) || time.Now().After(deadline)):
			return Classify(err)
		case time.Now().After(deadline):
			return ErrSilent
		}
	}
}

// Patience is how long the cluster may leave us waiting before the flow starts over.
const Patience = time.Minute

// ErrSilent says that it has.
var ErrSilent = fault.Transient.Errorf("Kafka has kept the flow waiting for %s", Patience)
