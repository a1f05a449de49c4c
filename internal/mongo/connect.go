// Package mongo is the plumbing that the MongoDB source and destination share:
// connections, errors, and BSON as bytes, as JSON and as a key.
package mongo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"tailrace/internal/fault"
)

const (
	// Engine is the change.Table.Engine of a collection.
	Engine = "mongodb"
	// OwnPrefix starts the names of Tailrace's own collections.
	OwnPrefix = "_tailrace"
	// patience bounds the search for a server, unless the URL says otherwise.
	patience = 10 * time.Second
)

// oldest is the first release that splits large change events.
var oldest = []int{6, 0, 9}

// Database returns the database that a URL names, if any. Unlike the driver's
// parser it looks up no host.
func Database(address string) (string, error) {
	_, rest, _ := strings.Cut(address, "://")
	_, path, _ := strings.Cut(rest, "/")
	path, _, _ = strings.Cut(path, "?")
	return url.PathUnescape(path)
}

// Client is a connection to a deployment. It reads and writes at majority.
type Client struct {
	*driver.Client
	// DB is the URL's database, or empty.
	DB string
	// Set is the name of a replica set. With neither it nor Sharded, the server is standalone.
	Set     string
	Sharded bool
	// Wire is the newest version of the protocol that the server speaks.
	Wire int

	process string
}

// Connect reaches the deployment. End is "source" or "destination".
func Connect(ctx context.Context, end, address, flow string) (*Client, error) {
	db, err := Database(address)
	if err != nil {
		return nil, fault.Usage.Errorf("the %s's URL has a bad escape in its database", end)
	}
	settings := options.Client().SetAppName("tailrace " + flow).SetServerSelectionTimeout(patience).ApplyURI(address).
		SetReadConcern(readconcern.Majority()).SetWriteConcern(&writeconcern.WriteConcern{W: "majority", Journal: new(true)})
	client, err := driver.Connect(settings)
	if err != nil {
		// Only the lookup of a mongodb+srv:// name goes out at this point. A file that is missing will stay so.
		if _, lookup := errors.AsType[*net.DNSError](err); lookup {
			return nil, Classify(end, err)
		}
		return nil, fault.Usage.Errorf("the %s's URL: %w", end, err)
	}
	c := &Client{Client: client, DB: db}
	if err := c.greet(ctx, end); err != nil {
		c.Close()
		return nil, Classify(end, err)
	}
	return c, nil
}

func (c *Client) greet(ctx context.Context, end string) error {
	var build struct {
		Version      string
		VersionArray []int `bson:"versionArray"`
	}
	if err := c.Admin(ctx, "buildInfo").Decode(&build); err != nil {
		return err
	}
	if slices.Compare(build.VersionArray, oldest) < 0 {
		return fault.NeedsPerson.Errorf("the %s is MongoDB %s: upgrade it to %d.%d.%d or later", end, build.Version, oldest[0], oldest[1], oldest[2])
	}
	var hello struct {
		SetName  string `bson:"setName"`
		Msg      string
		Wire     int `bson:"maxWireVersion"`
		Topology struct {
			Process bson.ObjectID `bson:"processId"`
		} `bson:"topologyVersion"`
	}
	err := c.Admin(ctx, "hello").Decode(&hello)
	c.Set, c.Sharded, c.process = hello.SetName, hello.Msg == "isdbgrid", hello.Topology.Process.Hex()
	c.Wire = hello.Wire
	return err
}

// Admin runs a command on the primary's admin database.
func (c *Client) Admin(ctx context.Context, command string, arguments ...bson.E) *driver.SingleResult {
	return c.Database("admin").RunCommand(ctx, append(bson.D{{Key: command, Value: 1}}, arguments...))
}

// Standalone reports whether the server has neither change streams nor transactions.
func (c *Client) Standalone() bool { return c.Set == "" && !c.Sharded }

// ID returns the lasting id of the replica set or the cluster, or "" if the user may not see it.
func (c *Client) ID(ctx context.Context) (string, error) {
	found, path := (*driver.SingleResult)(nil), []string{"clusterId"}
	if c.Sharded {
		found = c.Database("config").Collection("version").FindOne(ctx, bson.D{})
	} else {
		found, path = c.Admin(ctx, "replSetGetConfig"), []string{"config", "settings", "replicaSetId"}
	}
	reply, err := found.Raw()
	if id, ok := reply.Lookup(path...).ObjectIDOK(); ok {
		return id.Hex(), nil
	}
	if Forbidden(err) {
		return "", nil
	}
	return "", err
}

// Instance identifies the running deployment, whatever URL led to it.
func (c *Client) Instance(ctx context.Context) (string, error) {
	var id string
	var err error
	if c.Sharded {
		id, err = c.ID(ctx)
	}
	return fmt.Sprintf("%s/%s/", Engine, cmp.Or(id, c.process)), err
}

// After runs reads that see every write up to a time, unless that is nil, and
// returns a time past all that they saw. A standalone server has no such times.
func (c *Client) After(ctx context.Context, at *bson.Timestamp, read func(context.Context) error) (*bson.Timestamp, error) {
	session, err := c.StartSession()
	if err != nil {
		return nil, err
	}
	defer session.EndSession(ctx)
	if at != nil {
		if err := session.AdvanceOperationTime(at); err != nil {
			return nil, err
		}
	}
	err = read(driver.NewSessionContext(ctx, session))
	return session.OperationTime(), err
}

// Close disconnects, and waits only briefly for a server that has gone.
func (c *Client) Close() {
	ctx, cancel := Briefly()
	defer cancel()
	_ = c.Disconnect(ctx)
}

// Briefly returns the context for tidying up, which is not worth a long wait.
func Briefly() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), time.Second)
}

// D builds a document from names and values in turn.
func D(pairs ...any) bson.D {
	d := make(bson.D, 0, len(pairs)/2)
	for pair := range slices.Chunk(pairs, 2) {
		d = append(d, bson.E{Key: pair[0].(string), Value: pair[1]})
	}
	return d
}
