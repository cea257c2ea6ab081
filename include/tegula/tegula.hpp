// All of Tegula's public interface.
#pragma once

#include <tegula/atomic.hpp>
#include <tegula/control_flow.hpp>
#include <tegula/device.hpp>
#include <tegula/diagnostics.hpp>
#include <tegula/dtype.hpp>
#include <tegula/error.hpp>
#include <tegula/kernel.hpp>
#include <tegula/launch.hpp>
#include <tegula/math.hpp>
#include <tegula/mma.hpp>
#include <tegula/parameters.hpp>
#include <tegula/random.hpp>
#include <tegula/reductions.hpp>
#include <tegula/shape.hpp>
#include <tegula/shaping.hpp>
#include <tegula/source_location.hpp>
#include <tegula/tensor.hpp>
#include <tegula/tile.hpp>
#include <tegula/unsafe.hpp>
