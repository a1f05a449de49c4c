package mongodb

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/mongo"
	"tailrace/internal/testenv/mongotest"
)

func TestAFilterIsBareUnlessItsIDCouldMeanMore(t *testing.T) {
	for _, c := range []struct {
		id   any
		want string
	}{
		{7, `{"_id":7}`},
		{"$gt", `{"_id":"$gt"}`},
		{bson.D{}, `{"_id":{}}`},
		{mongo.D("a", 1, "b", "x"), `{"_id":{"a":1,"b":"x"}}`},
		{mongo.D("$gt", 0), `{"_id":{"$eq":{"$gt":0}}}`},
		{bson.Regex{Pattern: "."}, `{"_id":{"$eq":{"$regularExpression":{"pattern":".","options":""}}}}`},
	} {
		document, err := bson.Marshal(mongo.D("_id", c.id, "other", 1))
		mongotest.Must(t, err)
		got, err := bson.MarshalExtJSON(bson.Raw(mongo.EndDocument(appendFilter(make([]byte, 4), &plainWords, document, remove), 0)).Lookup("q").Document(), false, false)
		if string(got) != c.want || err != nil {
			t.Errorf("got %s, %v; want %s", got, err, c.want)
		}
	}
}
