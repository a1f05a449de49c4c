package mongodb

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/destination"
	"tailrace/internal/fault"
	"tailrace/internal/mongo"
)

// Statements reach the server in one of two framings. A plain command holds those of one
// step of one table. A bulkWrite holds any, and like the other stops at the first that fails.

const (
	// bulkWire is the wire version of MongoDB 8.0, which brought bulkWrite.
	bulkWire = 25
	// maxStatements is the server's limit for one command.
	maxStatements = 100_000
)

// action is a plain command's name, and that of its list.
type action struct{ name, list string }

var (
	deleting  = action{"delete", "deletes"}
	inserting = action{"insert", "documents"}
	updating  = action{"update", "updates"}
)

// target is what a run of statements has in common.
type target struct {
	action
	collection string
	// table is nil for the fence.
	table *record
	// mustFind says that each statement has to find a document.
	mustFind bool
}

// run is the statements of one target, which end before that index.
type run struct {
	target
	end int
}

// command gathers statements, and sends them in order whenever the next does not fit.
type command struct {
	*link
	bulk bool
	// loneUpdates gives each update of a document a plain command to itself.
	loneUpdates bool
	// text is the command so far, whose list of statements starts at list.
	text     []byte
	list     int32
	runs     []run
	zeroTime bool
	// collections are those that a bulkWrite's statements refer to by index.
	collections []string
}

// offersBulk tries one that changes nothing, since the wire version only speaks for the
// binary: not for its featureCompatibilityVersion, nor for the shards behind a router.
func (c *link) offersBulk(ctx context.Context) (bool, error) {
	if c.client.Wire < bulkWire {
		return false, nil
	}
	nothing := bsoncore.NewDocumentBuilder().AppendNull("_id").Build()
	probe := command{link: c, bulk: true}
	err := probe.add(ctx, target{action: deleting, collection: mongo.OwnPrefix}, nothing, remove, appendFilter)
	if err == nil {
		err = probe.exchange(ctx)
	}
	if fault.ClassOf(classify(err)) == fault.Transient {
		return false, err
	}
	return err == nil, nil
}

func (c *command) count() int {
	if len(c.runs) == 0 {
		return 0
	}
	return c.runs[len(c.runs)-1].end
}

// add appends the statement for a document. A large one gets a command to itself.
func (c *command) add(ctx context.Context, t target, document []byte, v verb, s statement) error {
	n := c.count()
	full := len(c.text)+len(document) > maxBytes || n == maxStatements
	lone := c.loneUpdates && t.action == updating && t.table != nil && t.collection == t.table.Collection
	if n > 0 && (full || lone || !c.bulk && c.runs[0].target != t) {
		if err := c.send(ctx); err != nil {
			return err
		}
		n = 0
	}
	if n == 0 {
		c.begin(t)
	}
	if n == 0 || c.runs[len(c.runs)-1].target != t {
		c.runs = append(c.runs, run{target: t})
		if n == 0 || c.collections[len(c.collections)-1] != t.collection {
			c.collections = append(c.collections, t.collection)
		}
	}
	c.runs[len(c.runs)-1].end = n + 1
	c.zeroTime = c.zeroTime || t.action != deleting && hasZeroTime(document)

	c.text = append(strconv.AppendInt(append(c.text, byte(bson.TypeEmbeddedDocument)), int64(n), 10), 0)
	if t.action == inserting && !c.bulk {
		c.text = append(c.text, document...)
		return nil
	}
	start, dst := bsoncore.AppendDocumentStart(c.text)
	words := &plainWords
	if c.bulk {
		words, dst = &bulkWords, bsoncore.AppendInt32Element(dst, t.name, int32(len(c.collections)-1))
	} else if t.action == deleting {
		dst = bsoncore.AppendInt32Element(dst, "limit", 1)
	}
	c.text = mongo.EndDocument(s(dst, words, document, v), start)
	return nil
}

func (c *command) begin(t target) {
	_, text := bsoncore.AppendDocumentStart(c.text[:0])
	if c.bulk {
		c.list, c.text = bsoncore.AppendArrayElementStart(bsoncore.AppendInt32Element(text, "bulkWrite", 1), "ops")
	} else {
		c.list, c.text = bsoncore.AppendArrayElementStart(bsoncore.AppendStringElement(text, t.name, t.collection), t.list)
	}
	c.collections, c.zeroTime = c.collections[:0], false
}

// send runs the statements that wait.
func (c *command) send(ctx context.Context) error {
	if len(c.runs) == 0 {
		return nil
	}
	err := c.exchange(ctx)
	c.runs = c.runs[:0]
	if c.bulk && mongo.HasCode(err, commandNotFound, commandNotSupported) {
		// The next claim asks again. A refusal would be tried afresh, so only its text is kept.
		return fault.Transient.Errorf("the destination no longer takes bulkWrite: %s", err.Error())
	}
	return err
}

func (c *command) exchange(ctx context.Context) error {
	c.text = mongo.EndDocument(c.text, c.list)
	if c.zeroTime {
		// Only when needed, since the first releases of 6.0 and 7.0 do not know it.
		c.text = bsoncore.AppendBooleanElement(c.text, "bypassEmptyTsReplacement", true)
	}
	if c.bulk {
		return c.exchangeBulk(ctx)
	}
	c.text = mongo.EndDocument(c.text, 0)
	reply, err := c.db.RunCommand(ctx, bson.Raw(c.text)).Raw()
	if err != nil {
		return c.runs[0].blame(err)
	}
	if n, _ := reply.Lookup("n").AsInt64OK(); c.runs[0].mustFind && int(n) < c.count() {
		return c.runs[0].missed()
	}
	return nil
}

func (c *command) exchangeBulk(ctx context.Context) error {
	list, text := bsoncore.AppendArrayElementStart(c.text, "nsInfo")
	for i, name := range c.collections {
		var start int32
		start, text = bsoncore.AppendDocumentElementStart(text, strconv.Itoa(i))
		text = mongo.EndDocument(bsoncore.AppendStringElement(text, "ns", c.client.DB+"."+name), start)
	}
	// The totals do not say which statement found nothing.
	itemize := false
	for _, r := range c.runs {
		itemize = itemize || r.mustFind
	}
	c.text = mongo.EndDocument(bsoncore.AppendBooleanElement(mongo.EndDocument(text, list), "errorsOnly", !itemize), 0)
	reply, err := c.client.Database("admin").RunCommand(ctx, bson.Raw(c.text)).Raw()
	if err != nil && len(c.runs) == 1 {
		return c.runs[0].blame(err) // as when the checkpoint is too large even to send
	} else if err != nil {
		return err
	}
	runs := c.runs
	for f := mongo.Walk(reply.Lookup("cursor", "firstBatch").Value); f.Next(); {
		result := bson.Raw(f.Data)
		for int(intAt(result, "idx")) >= runs[0].end && len(runs) > 1 {
			runs = runs[1:]
		}
		switch {
		case intAt(result, "ok") == 0:
			message, _ := result.Lookup("errmsg").StringValueOK()
			details, _ := result.Lookup("errInfo").DocumentOK()
			failure := driver.WriteError{Code: int(intAt(result, "code")), Message: message, Details: details}
			return runs[0].blame(driver.WriteException{WriteErrors: driver.WriteErrors{failure}})
		case runs[0].mustFind && intAt(result, "n") == 0:
			return runs[0].missed()
		}
	}
	// The results of maxStatements statements in maxBytes fit in one reply.
	if intAt(reply, "nErrors") != 0 || intAt(reply, "cursor", "id") != 0 {
		return fmt.Errorf("the reply to a bulkWrite of %d statements is incomplete", c.count())
	}
	return nil
}

func intAt(document bson.Raw, path ...string) int64 {
	n, _ := document.Lookup(path...).AsInt64OK()
	return n
}

// blame says whose failure that of a statement is.
func (t target) blame(err error) error {
	failure, _ := errors.AsType[driver.WriteException](err)
	switch {
	case t.table == nil:
		return explainFence(err)
	case len(failure.WriteErrors) == 0 || fault.ClassOf(classify(err)) != fault.Failed:
		return err
	}
	return refusal{t.table, err}
}

func (t target) missed() error {
	return &destination.DivergedError{Table: t.table.Source, Err: errors.New("a row to delete is not there: let nothing else write to its collection")}
}
