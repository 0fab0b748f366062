// The whole public interface. docs/cpp.md is the guide.
#pragma once

#include "octavo/build.h"
#include "octavo/compare.h"
#include "octavo/data.h"
#include "octavo/engine.h"
#include "octavo/files.h"
#include "octavo/polygraphy.h"
#include "octavo/tensor.h"
#include "octavo/tools.h"
