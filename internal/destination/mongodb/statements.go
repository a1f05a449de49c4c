package mongodb

import (
	"bytes"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/mongo"
)

// statement appends the fields of the statement that writes a document.
type statement func(dst []byte, w *words, document []byte, v verb) []byte

// words is what a framing calls a statement's fields.
type words struct{ filter, update string }

var plainWords, bulkWords = words{"q", "u"}, words{"filter", "updateMods"}

// hasZeroTime looks for a Timestamp(0, 0), which the server would take for "now".
func hasZeroTime(document []byte) bool {
	for f := mongo.Walk(document); f.Next(); {
		if f.Type == bson.TypeTimestamp && f.Uint64() == 0 {
			return true
		}
	}
	return false
}

// appendFilter appends a filter that never reads an _id as an operator or a pattern. A delete needs no more.
func appendFilter(dst []byte, w *words, document []byte, v verb) []byte {
	query, dst := bsoncore.AppendDocumentElementStart(dst, w.filter)
	id := idOf(document)
	if v != removeTwin && isLiteral(id) {
		// Only in this form does the server go straight to the index, without planning a query.
		return mongo.EndDocument(id.AppendField(dst, "_id"), query)
	}
	condition, dst := bsoncore.AppendDocumentElementStart(dst, "_id")
	if v == removeTwin {
		dst = id.AppendField(id.AppendField(dst, "$gte"), "$lte")
		copy(dst[len(dst)-twinSerial:], bytes.Repeat([]byte{0xff}, twinSerial))
	} else {
		dst = id.AppendField(dst, "$eq")
	}
	return mongo.EndDocument(mongo.EndDocument(dst, condition), query)
}

// isLiteral reports whether a filter takes the value for itself.
func isLiteral(id mongo.Value) bool {
	if id.Type != bson.TypeEmbeddedDocument {
		return id.Type != bson.TypeRegex
	}
	first := mongo.Walk(id.Data)
	return !first.Next() || !bytes.HasPrefix(first.Name, []byte("$"))
}

func appendInsert(dst []byte, _ *words, document []byte, _ verb) []byte {
	return bsoncore.AppendDocumentElement(dst, "document", document)
}

func appendUpdate(dst []byte, w *words, document []byte, v verb) []byte {
	dst = appendFilter(dst, w, document, v)
	if v == put || v == replace {
		return bsoncore.AppendBooleanElement(bsoncore.AppendDocumentElement(dst, w.update, document), "upsert", v == put)
	}
	stages, dst := bsoncore.AppendArrayElementStart(dst, w.update)
	return mongo.EndDocument(appendMerge(bsoncore.AppendHeader(dst, bsoncore.TypeEmbeddedDocument, "0"), document), stages)
}

// appendMerge appends the stage that lays fields over a document. Unlike $set it takes any name.
func appendMerge(dst, fields []byte) []byte {
	stage, dst := bsoncore.AppendDocumentStart(dst)
	merge, dst := bsoncore.AppendDocumentElementStart(dst, "$replaceWith")
	list, dst := bsoncore.AppendArrayElementStart(dst, "$mergeObjects")
	literal, dst := bsoncore.AppendDocumentElementStart(bsoncore.AppendStringElement(dst, "0", "$$ROOT"), "1")
	dst = bsoncore.AppendDocumentElement(dst, "$literal", fields)
	for _, start := range [...]int32{literal, list, merge, stage} {
		dst = mongo.EndDocument(dst, start)
	}
	return dst
}

func appendKeep(dst []byte, w *words, document []byte, v verb) []byte {
	key, dst := bsoncore.AppendDocumentElementStart(appendFilter(dst, w, document, v), w.update)
	dst = mongo.EndDocument(idOf(document).AppendField(dst, "_id"), key)
	return bsoncore.AppendBooleanElement(dst, "upsert", true)
}

// appendFence takes a document of the fence's filter and its update.
func appendFence(dst []byte, w *words, document []byte, _ verb) []byte {
	dst = mongo.Field(document, "filter").AppendField(dst, w.filter)
	return bsoncore.AppendBooleanElement(mongo.Field(document, "update").AppendField(dst, w.update), "upsert", true)
}
