package mysql

import (
	"context"
	"errors"
	"io"

	"tailrace/internal/change"
	"tailrace/internal/source"
	"tailrace/internal/source/mysql/wire"
)

// Trace implements source.Tracer, with a stream of its own that sends nothing and displaces no reader.
func (s *Source) Trace(ctx context.Context, claim source.Claim) (map[string]change.Name, error) {
	var at token
	var end mark
	err := s.use(ctx, func(c *wire.Conn) (err error) {
		if at, err = s.locate(ctx, c, claim); err == nil {
			end, err = s.logEnd(c)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	st, err := s.newStream(at, claim)
	if err != nil {
		return nil, err
	}
	defer st.close()
	if st.conn, err = s.dial(ctx); err != nil {
		return nil, classify(err)
	}
	defer context.AfterFunc(ctx, st.conn.Close)()
	st.sink = func(*change.Batch) error { return nil }
	for err = s.request(st.conn, at, 0, false); err == nil && !st.at.At.Reached(end.At); {
		err = st.next()
	}
	// A log that is asked for by GTID may end in transactions that are skipped.
	if err != nil && (!at.byGTID() || !errors.Is(err, io.EOF)) {
		return nil, classify(err)
	}
	names := map[string]change.Name{}
	for _, t := range st.tables.byName {
		names[t.ID] = t.shape.Name
	}
	return names, nil
}
