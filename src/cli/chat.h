#pragma once

#include "cli/line_editor.h"
#include "cli/speaker.h"

namespace warploom::cli {

/// Each line is a turn or a command. Without an editor, they come from a pipe.
void chat(Speaker& speaker, std::optional<LineEditor>& editor, Console& console);

}  // namespace warploom::cli
