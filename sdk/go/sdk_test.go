package oarlock_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	oarlock "oarlock.dev/sdk"
	"oarlock.dev/sdk/internal/merge"
	"oarlock.dev/sdk/oarlocktest"
)

type thing struct {
	oarlock.Meta `json:"metadata"`
	Size         int64 `json:"size"`
}

var things = oarlock.KindOf[thing]("example.com/v1", "Thing", "things")

func TestFinalizerSurroundsTheWorkAndUpdatesSendOnlyChanges(t *testing.T) {
	const large = 1<<62 + 1
	plugin := oarlock.Plugin{Reconcile: func(ctx context.Context, request oarlock.Request) (oarlock.Result, error) {
		api := things.On(oarlock.Hub)
		grow := func(object *thing) (oarlock.Result, error) {
			_, err := api.Update(ctx, object, func(object *thing) { object.Size = large })
			return oarlock.Result{RequeueAfter: time.Second}, err
		}
		return api.WithFinalizer(ctx, request, "own", grow, func(*thing) (bool, error) {
			slog.With("a", 1).WithGroup("g").Info("cleaned", "error", errors.New("none"))
			return true, nil
		})
	}}
	fake := &oarlocktest.Fake{}
	reconcile := func() (*thing, oarlock.Result) {
		result, err := oarlocktest.Reconcile(fake, plugin, oarlock.Hub, things, "n", "a")
		if err != nil {
			t.Fatal(err)
		}
		return oarlocktest.Get(fake, oarlock.Hub, things, "n", "a"), result
	}
	oarlocktest.Add(fake, oarlock.Hub, things, &thing{Meta: oarlock.Meta{Namespace: "n", Name: "a", Finalizers: []string{"other"}}})
	reconcile()
	object, result := reconcile()
	if object.Size != large || len(object.Finalizers) != 2 || len(fake.Writes) != 2 || result.RequeueAfter != time.Second {
		t.Fatal(object, fake.Writes, result)
	}
	object.DeletionTimestamp = time.Now()
	oarlocktest.Add(fake, oarlock.Hub, things, object)
	if object, _ = reconcile(); !slices.Equal(object.Finalizers, []string{"other"}) || fake.Logs[0] != `cleaned {"a":1,"g.error":"none"}` {
		t.Fatal(object, fake.Logs)
	}
}

func TestRemovingTheLastKnownLabelLeavesTheUnknownOnes(t *testing.T) {
	patch := merge.Between(merge.Object{"labels": merge.Object{"known": "1"}}, merge.Object{})
	if !reflect.DeepEqual(patch, merge.Object{"labels": merge.Object{"known": nil}}) {
		t.Fatal(patch)
	}
}

func TestAPatchTurnsOneObjectIntoTheOther(t *testing.T) {
	var anyObject func(*rand.Rand, int) merge.Object
	anyObject = func(random *rand.Rand, depth int) merge.Object {
		object := merge.Object{}
		for range random.IntN(4) {
			values := []any{"x", true, []any{"y"}}
			if depth > 0 {
				values = append(values, anyObject(random, depth-1), anyObject(random, depth-1))
			}
			object[string(rune('a'+random.IntN(3)))] = values[random.IntN(len(values))]
		}
		return object
	}
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		before, after := anyObject(random, 2), anyObject(random, 2)
		if patched := merge.Apply(before, merge.Between(before, after)); !reflect.DeepEqual(patched, after) || len(merge.Between(patched, after)) > 0 {
			t.Fatal("seed", seed)
		}
	}
}
