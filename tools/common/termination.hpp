// SIGTERM, which a scheduler sends shortly before it takes a machine away.
#pragma once

#include <functional>
#include <list>

namespace kiln::core {

// From now on SIGTERM runs each LastAct, and only then ends the process. Call it before there are other
// threads. Child processes inherit the signal blocked, so that one sent to a whole job does not pass for
// their crash.
void catch_termination();

// What to do on SIGTERM while this lives: on another thread, the newest first.
class LastAct {
 public:
  explicit LastAct(std::function<void()> act);
  LastAct(const LastAct&) = delete;
  LastAct& operator=(const LastAct&) = delete;
  ~LastAct();

 private:
  std::list<std::function<void()>>::iterator place_;
};

}  // namespace kiln::core
