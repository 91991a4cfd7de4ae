// The two ways in which the Hopper kernel's warpgroups share a job's products.
#pragma once

#include "channels.cuh"

// Each warpgroup has 64 rows. It starts the next tile's scores together with this tile's values, and takes
// its step of the softmax while the latter run, or another warpgroup's products do.
class RowConsumer : Party {
 public:
  using Party::Party;

  KILN_DEVICE void run() {
    shared.jobs.for_each([&](const Job& job, u32) KILN_INLINED {
      Tiles tiles(call, job);
      if (General::first_row() >= kiln::uniform(job.part.rows.count)) return pass_over(tiles);
      Softmax<General> softmax(call, problem, job);
      General::Sums sums = {};
      if (!tiles.is_done()) attend(tiles, softmax, sums);
      softmax.store(sums, workspace);
    });
  }

 private:
  KILN_DEVICE void attend(Tiles& tiles, Softmax<General>& softmax, General::Sums& sums) {
    const auto& queries = q.wait().slabs[General::first_row() / General::kSlab];
    Weights weights;
    k.wait();
#pragma unroll 1
    for (bool has_weights = false; !tiles.is_done(); has_weights = true) {
      General::Scores scores;
      // One fence serves both tiles. Where there is none, the wait for the values hides behind the scores.
      if (!BY_TMA && has_weights) v.wait();
      fence_copies();
      Mma::fence(sums);
      if (has_weights) {
        queries.multiply(scores, 0, k.buffer(), v.buffer());
        if constexpr (BY_TMA) v.wait();
        Mma::multiply_add(sums, weights, kiln::columns_of(v.buffer()));
        Mma::wait<1>(scores);
      } else {
        queries.multiply(scores, 0, k.buffer(), v.buffer());
        Mma::wait(scores);
      }
      weigh(scores, tiles, softmax);
      Mma::wait(sums);
      if (has_weights) v.release();
      softmax.rescale(sums);
      weights = Weights(scores);
    }
    q.release();
    Mma::fence(sums);
    v.wait();
    fence_copies();
    Mma::multiply_add(sums, weights, kiln::columns_of(v.buffer()));
    Mma::wait(sums);
    v.release();
  }

  // It ends with the wait for the next keys, since that is a branch. Without one, the assembler moves the
  // wait for the sums to before the softmax.
  KILN_DEVICE void weigh(General::Scores& scores, Tiles& tiles, Softmax<General>& softmax) {
    k.release();
    softmax.weigh(scores, tiles);
    Mma::fence(scores);
    tiles.advance();
    if (!tiles.is_done()) k.wait();
  }

  // For a job whose rows all belong to other warpgroups.
  KILN_DEVICE void pass_over(Tiles& tiles) {
    if (tiles.is_done()) return;
    q.wait(), q.release();
#pragma unroll 1
    for (; !tiles.is_done(); tiles.advance()) k.wait(), k.release(), v.wait(), v.release();
  }
};

// For values too wide for one warpgroup's registers. Two have the same 64 rows, and each sums half of the
// columns. The first finds the weights, and mails them to the second.
template <class Tiling>
class ColumnConsumer : Party {
 public:
  using Party::Party;

  KILN_DEVICE void run() {
    shared.jobs.for_each([&](const Job& job, u32) KILN_INLINED {
      Tiles tiles(call, job);
      Softmax<Tiling> softmax(call, problem, job);
      typename Tiling::Sums sums = {};
      if (!tiles.is_done()) attend(tiles, softmax, sums);
      softmax.store(sums, workspace);
    });
  }

 private:
  struct Step {
    Weights weights;
    typename Softmax<Tiling>::Corrections corrections;
  };

  KILN_DEVICE void attend(Tiles& tiles, Softmax<Tiling>& softmax, typename Tiling::Sums& sums) {
    if (leads_) q.wait();
#pragma unroll 1
    for (; !tiles.is_done(); tiles.advance()) {
      Step step;
      if (leads_) k.wait();
      v.wait();
      fence_copies();
      if (leads_) {
        typename Tiling::Scores scores;
        q.buffer().slabs[0].multiply(scores, 0, k.buffer(), v.buffer());
        Mma::wait(scores);
        k.release();
        softmax.weigh(scores, tiles);
        step = {Weights(scores), softmax.corrections};
      }
      share(step);
      softmax.corrections = step.corrections;
      softmax.rescale(sums);
      Mma::fence(sums);
      Mma::multiply_add(sums, step.weights, kiln::columns_of(v.buffer(), Tiling::first_column()));
      Mma::wait(sums);
      v.release();
    }
    if (leads_) q.release();
    share(softmax.running);
  }

  template <class Message>
  KILN_DEVICE void share(Message& message) {
    if (leads_)
      mail_.acquire().put(message), mail_.commit<kiln::Copy::kPlain>();
    else
      message = mail_.wait().get<Message>(), mail_.release_by_each_thread();
  }

  const bool leads_ = Mma::index() == 0;
  Channel<Mailbox, 1> mail_{shared.mail, shared.of_mail};
};
