/* Bind a collective: cut its buffers into blocks, find the plan for those, and make a request. */
#include "call.h"

enum { BLOCKS_ON_STACK = 96 };

typedef struct {
    Recipe *recipe;
    arguments *given;
    rd_piece *blocks; /* the inputs, the outputs, and room for the cuts that are picked from */
    int32_t inputs, count;
    PyObject *counts; /* that the other ranks have told */
} binding;

static tables tables_of(const arguments *given, int origin)
{
    PyObject *const *roles = given->roles + origin * PER_SIDE;
    return (tables){roles[SEND_COUNTS], roles[SEND_DISPLS], given->checked};
}

static bool cut_side(binding *self, int side)
{
    const side_rule *rule = &self->recipe->sides[side];
    rd_piece *blocks = self->blocks + (side ? self->inputs : 0);
    rd_piece *cuts = rule->picks ? self->blocks + self->count : blocks;
    buffer *data = &self->given->buffers[rule->origin];
    tables given = tables_of(self->given, rule->origin);
    if (!(rule->axis || rule->boxes ? cut_boxes(data, rule, given, cuts)
                                    : cut_buffer(data, rule, given, cuts)))
        return false;
    for (int32_t i = 0; rule->picks && i < rule->block_count; i++)
        blocks[i] = cuts[((const int32_t *)PyBytes_AS_STRING(rule->picks))[i]];
    return true;
}

/* The rows of an input block along the axis that it was cut from. They must not be empty. */
static size_t rows_cut(const binding *self, int32_t block)
{
    return self->blocks[block].bytes / self->given->buffers[0].unit;
}

/* Those along the axis that it will be joined on. */
static size_t rows_sent(const binding *self, int32_t block)
{
    const Recipe *recipe = self->recipe;
    return recipe->crosses ? rows_along(array_in(self->given->buffers), recipe->sides[1].axis)
                           : rows_cut(self, block);
}

/* Across two axes, equal bytes don't show that the output has the rows of this rank's block. */
static bool fits_across(const binding *self)
{
    const buffer *buffers = self->given->buffers;
    PyArrayObject *output = array_in(&buffers[1]);
    if (!array_in(buffers) || self->given->roles[TARGET] == Py_None || self->given->checked)
        return array_in(buffers);
    return output && buffers[0].unit &&
           rows_along(output, self->recipe->sides[0].axis) ==
               rows_cut(self, self->recipe->twins[0]);
}

/* Equal output blocks are as long as the input block that is their twin. */
static bool count_new_rows(const binding *self, size_t *rows)
{
    const Recipe *recipe = self->recipe;
    const side_rule *rule = &recipe->sides[1];
    size_t unit = self->given->buffers[0].unit;
    if (!unit || recipe->twins[0] < 0)
        return false;
    if (rule->cutting <= FLAT) {
        *rows = rows_sent(self, recipe->twins[0]) * (size_t)rule->cuts;
        return true;
    }
    tables given = tables_of(self->given, 1);
    buffer endless = {.kind = ROWS, .length = PTRDIFF_MAX};
    return given.displs == Py_None &&
           cut_by_counts(&endless, rule, given, self->blocks + self->inputs, rows);
}

static bool make_output(binding *self)
{
    buffer *buffers = self->given->buffers;
    size_t rows;
    if (buffers[0].dialect != ARRAYS || !array_in(buffers) || !count_new_rows(self, &rows))
        return false;
    const Recipe *recipe = self->recipe;
    resizing cut = {recipe->sides[0].axis, recipe->crosses ? rows_cut(self, recipe->twins[0]) : 0};
    PyObject *array = new_output(array_in(buffers), (resizing){recipe->sides[1].axis, rows},
                                 recipe->crosses ? &cut : NULL, recipe->keeps_shape);
    if (!array)
        return false;
    read_array(array, &buffers[1], NULL);
    Py_DECREF(array);
    return true;
}

/* Tells the other ranks the rows of each input block, and hears those of the output. From here on
 * there is no way back to Python. */
static bool exchange_counts(binding *self)
{
    arguments *given = self->given;
    PyObject *rows = PyArray_SimpleNew(1, &(npy_intp){self->inputs}, NPY_INT64);
    if (!rows)
        return false;
    for (int32_t i = 0; i < self->inputs; i++)
        ((int64_t *)PyArray_DATA((PyArrayObject *)rows))[i] = (int64_t)rows_sent(self, i);
    given->roles[RECV_COUNTS] = self->counts = PyObject_CallOneArg(self->recipe->ask_counts, rows);
    given->checked = true;
    Py_DECREF(rows);
    size_t needed, room = given->buffers[1].length;
    if (self->counts && given->roles[TARGET] != Py_None && count_new_rows(self, &needed) &&
        needed > room)
        return raise_object(refusal(SHORT_OUTPUT, room, needed));
    return self->counts;
}

/* An open call's output blocks are empty at first. */
static bool cut_sides(binding *self)
{
    const Recipe *recipe = self->recipe;
    const side_rule *output = &recipe->sides[1];
    buffer *buffers = self->given->buffers;
    bool lacks_output = output->cuts && output->origin && self->given->roles[TARGET] == Py_None;
    bool takes_rows =
        lacks_output || recipe->codec || (buffers[1].kind == ROWS && buffers[1].writable);
    if (!cut_side(self, 0) || (recipe->crosses && !fits_across(self)) ||
        (output->axis && !lacks_output && !turn_buffer(&buffers[1], output->axis)))
        return false;
    if (recipe->open) {
        memset(self->blocks + self->inputs, 0, (size_t)output->block_count * sizeof(rd_piece));
        return takes_rows;
    }
    if (recipe->ask_counts && !(takes_rows && buffers[0].unit && exchange_counts(self)))
        return false;
    return (!lacks_output || make_output(self)) && cut_side(self, 1);
}

static bool pickle_sources(Recipe *recipe, arguments *given)
{
    for (const side_rule *rule = recipe->sides; rule < recipe->sides + 2; rule++)
        if (rule->cuts && rule->origin == 0)
            return read_values(recipe->codec, given->roles[SOURCE], rule, given->buffers);
    return true;
}

static bool twins_agree(const binding *self)
{
    const int *twins = self->recipe->twins;
    if (twins[0] < 0 || self->recipe->open)
        return true;
    size_t sent = self->blocks[twins[0]].bytes, room = self->blocks[self->inputs + twins[1]].bytes;
    if (sent < room && self->recipe->roomy)
        room = self->blocks[self->inputs + twins[1]].bytes = sent;
    if (sent != room && self->given->checked)
        raise_object(refusal(UNEQUAL_BLOCKS, sent, room));
    return sent == room;
}

/* A compiled loop takes only aligned items, and gets them from any block that has a layout. */
static void realign(const binding *self)
{
    uintptr_t mask = (uintptr_t)self->recipe->alignment - 1;
    for (rd_piece *block = self->blocks; block < self->blocks + self->count; block++)
        if ((uintptr_t)block->address & mask && !block->layout)
            block->layout = &rd_packed_layout;
}

static uint64_t hash_in(uint64_t hash, uint64_t length)
{
    hash = (hash + length + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

/* Blocks that are joined along another axis must be cut alike on all ranks. */
static uint64_t hash_of_counts(const binding *self)
{
    uint64_t hash = 0;
    for (int64_t i = 0, count; i < self->inputs; i++) {
        table_entry(self->given->roles[SEND_COUNTS], i, &count);
        hash = hash_in(hash, (uint64_t)count);
    }
    return hash | UINT64_C(1) << 63;
}

/* What all ranks know of the lengths: that of a block, or a hash of them all and their mean. */
static uint64_t find_extent(const binding *self, int *size_class)
{
    const Recipe *recipe = self->recipe;
    *size_class = -1;
    if (recipe->lead < 0)
        return recipe->crosses && recipe->sides[0].cutting > FLAT ? hash_of_counts(self) : 0;
    const side_rule *rule = &recipe->sides[recipe->lead];
    const rd_piece *blocks = self->blocks + (recipe->lead ? self->inputs : 0);
    uint64_t extent = blocks->bytes, mean = extent;
    if (rule->cutting > FLAT) {
        extent = mean = 0;
        for (int32_t i = 0; i < rule->block_count; i++) {
            extent = hash_in(extent, blocks[i].bytes);
            mean += blocks[i].bytes;
        }
        extent |= UINT64_C(1) << 63;
        mean /= (uint64_t)rule->block_count;
    }
    *size_class = mean ? 64 - __builtin_clzll(mean) : 0;
    return extent;
}

static bool suits(const Recipe *recipe, PyObject *object)
{
    const Program *program = Py_IS_TYPE(object, &PlanType) ? ((Plan *)object)->program : NULL;
    return program && program->core.inputs == recipe->sides[0].block_count &&
           program->core.outputs == recipe->sides[1].block_count &&
           !(recipe->open && program->core.scratch_count);
}

static Plan *find_plan(Context *context, Recipe *recipe, int size_class, int form)
{
    Plan **kept = &recipe->plans[size_class + 1][form];
    if (*kept)
        return *kept;
    PyObject *plan =
        form ? PyObject_CallFunction(recipe->planner, "Oii", context, size_class,
                                     recipe->shifts[form - 1])
             : PyObject_CallFunction(recipe->planner, "OiO", context, size_class, Py_None);
    if (plan && !suits(recipe, plan))
        Py_SETREF(plan, raise_status(RD_BAD_BLOCKS));
    if (*kept) /* by another thread meanwhile */
        Py_XDECREF(plan);
    else
        *kept = (Plan *)plan;
    return plan ? *kept : NULL;
}

/* Python's operators take whole rows, and NumPy's whole items. */
static bool has_whole_grains(const rd_op *op)
{
    for (int32_t i = 0; i < op->block_count; i++)
        if (op->blocks[i].bytes % op->grain)
            return false;
    return true;
}

static PyObject *target_of(const binding *self)
{
    const arguments *given = self->given;
    const buffer *output = &given->buffers[self->recipe->sides[1].origin];
    if (self->recipe->result == GIVES_SOURCE)
        return given->roles[SOURCE];
    return output->dialect == ARRAYS && output->owner ? output->owner : given->roles[TARGET];
}

static enum rd_status bind_op(const binding *self, Request *request, bool is_spare)
{
    rd_op *op = request->op;
    size_t bytes = (size_t)self->count * sizeof(rd_piece);
    if (is_spare && !self->recipe->open && !memcmp(op->blocks, self->blocks, bytes))
        return RD_OK;
    memcpy(op->blocks, self->blocks, bytes);
    if (self->recipe->open) {
        measure_copies(op->program, op->blocks);
        if (op->program->receive_count)
            op->flags |= RD_OPEN;
        else if (!give_memory(request, NULL))
            return RD_NO_MEMORY;
    }
    return self->given->checked && !has_whole_grains(op) ? RD_BAD_BLOCKS : rd_op_bind(op);
}

static Request *new_request(const binding *self, Context *context, Plan *plan, rd_op *op)
{
    Request *request = request_new(context, self->recipe, plan, op);
    if (request) {
        hold_buffer(request, 0, &self->given->buffers[0]);
        hold_buffer(request, 1, &self->given->buffers[1]);
        request->target = Py_NewRef(target_of(self));
    }
    return request;
}

static rd_op *take_spare(const Recipe *recipe, Plan *plan)
{
    rd_op *spare = recipe->mode == PERSISTENT ? NULL : plan->spare;
    if (spare)
        plan->spare = NULL;
    return spare;
}

static Request *make_request(const binding *self, Context *context, Plan *plan, int staged_side)
{
    Recipe *recipe = self->recipe;
    rd_op *spare = take_spare(recipe, plan);
    Request *request =
        new_request(self, context, plan, spare ? spare : rd_op_new(&plan->program->core));
    if (!request)
        return NULL;
    bool staged = staged_side == STAGES_NEITHER ||
                  stage(request, self->blocks + (staged_side ? self->inputs : 0),
                        recipe->sides[staged_side].block_count, staged_side);
    enum rd_status status = staged ? bind_op(self, request, spare) : RD_NO_MEMORY;
    if (status == RD_OK)
        return request;
    Py_DECREF(request);
    return PyErr_Occurred() ? NULL : refuse(self->given, status);
}

/* ---- A loop mostly passes the same arrays again. Where their addresses and lengths say all about
 * the blocks, the last call's operation serves as it is. */

static bool is_whole(const buffer *data, const side_rule *rule)
{
    return !rule->cuts || ((data->kind == ROWS || data->kind == ELEMENTS) &&
                           (rule->cutting <= FLAT || rule->boxes) && !rule->axis && !data->layout &&
                           !data->field_count && (data->writable || !rule->writes));
}

static size_t bytes_of(const buffer *data)
{
    return data->kind == ROWS ? data->length * data->unit : data->length;
}

static void note_binding(const binding *self, Request *request)
{
    static uint64_t bindings;
    Recipe *recipe = self->recipe;
    for (int side = 0; side < 2; side++) {
        const buffer *data = &self->given->buffers[recipe->sides[side].origin];
        if (!is_whole(data, &recipe->sides[side]) || recipe->codec || recipe->open)
            return;
        recipe->last.addresses[side] = recipe->sides[side].cuts ? data->address : NULL;
        recipe->last.lengths[side] = recipe->sides[side].cuts ? bytes_of(data) : 0;
        recipe->last.plan = NULL;
    }
    recipe->last.plan = request->plan;
    recipe->last.binding = request->binding = ++bindings;
}

static bool is_as_last_time(const Recipe *recipe, const arguments *given)
{
    const Plan *plan = recipe->last.plan;
    if (!plan || !plan->spare || plan->binding != recipe->last.binding)
        return false;
    for (int side = 0; side < 2; side++) {
        const side_rule *rule = &recipe->sides[side];
        const buffer *data = &given->buffers[rule->origin];
        if (rule->cuts && !(is_whole(data, rule) && data->address == recipe->last.addresses[side] &&
                            bytes_of(data) == recipe->last.lengths[side]))
            return false;
    }
    return true;
}

/* Some algorithms pass an output block on, so even outputs must not share memory. */
static bool outputs_may_overlap(const binding *self)
{
    const side_rule *rule = &self->recipe->sides[1];
    return self->given->buffers[rule->origin].kind == SEPARATE && rule->writes &&
           !blocks_are_apart(self->blocks + self->inputs, rule->block_count);
}

/* As find_overlap. Boxes and the blocks of a shuffle are apart by the way that they are made. */
static int in_place_form(const binding *self, int *staged_side)
{
    bool apart = self->recipe->sides[1].cutting >= BOXES;
    *staged_side = apart ? STAGES_NEITHER : 1;
    return apart || outputs_may_overlap(self)
               ? 0
               : find_overlap(self->recipe, self->blocks, staged_side);
}

static bool note_counts(const binding *self, Request *request)
{
    int cuts = self->recipe->open ? 0 : self->recipe->sides[1].cuts;
    int64_t *counts = cuts ? new_counts(request) : NULL;
    PyObject *table = self->given->roles[RECV_COUNTS];
    for (int i = 0; counts && i < cuts && is_table(table, cuts); i++)
        table_entry(table, i, &counts[i]);
    return counts || !cuts;
}

static Request *bind(binding *self, Context *context)
{
    Recipe *recipe = self->recipe;
    if (recipe->codec && !pickle_sources(recipe, self->given))
        return NULL;
    bool shuffles = recipe->sides[0].cutting == SHUFFLED;
    if (!(shuffles ? cut_shuffle(recipe, self->given, self->blocks) : cut_sides(self)))
        return PyErr_Occurred() ? NULL : refuse(self->given, RD_BAD_BLOCKS);
    if (!twins_agree(self))
        return NULL;
    if (recipe->alignment > 1)
        realign(self);
    int size_class, staged_side;
    int form = in_place_form(self, &staged_side);
    uint64_t extent = find_extent(self, &size_class);
    Plan *plan = find_plan(context, recipe, size_class, form);
    Request *request = plan ? make_request(self, context, plan, staged_side) : NULL;
    if (request && recipe->gives_counts && !note_counts(self, request))
        Py_CLEAR(request);
    if (request)
        request->op->extent = extent & ~RD_REMARK;
    if (request && !request->staged && recipe->mode != PERSISTENT)
        note_binding(self, request);
    return request;
}

__attribute__((noinline)) static Request *bind_anew(Context *context, Recipe *recipe,
                                                    arguments *given)
{
    rd_piece on_stack[BLOCKS_ON_STACK];
    const side_rule *sides = recipe->sides;
    binding self = {
        recipe, given, on_stack, sides[0].block_count, sides[0].block_count + sides[1].block_count,
        NULL};
    size_t room = (size_t)self.count + (size_t)sides[0].cuts + (size_t)sides[1].cuts;
    if (room > BLOCKS_ON_STACK && !(self.blocks = PyMem_Malloc(room * sizeof(rd_piece))))
        return (Request *)PyErr_NoMemory();
    Request *request = bind(&self, context);
    Py_XDECREF(self.counts);
    if (self.blocks != on_stack)
        PyMem_Free(self.blocks);
    return request;
}

Request *bind_collective(Context *context, Recipe *recipe, arguments *given)
{
    if (!is_as_last_time(recipe, given))
        return bind_anew(context, recipe, given);
    Plan *plan = recipe->last.plan;
    uint64_t name = plan->binding;
    Request *request = new_request(&(binding){.recipe = recipe, .given = given}, context, plan,
                                   take_spare(recipe, plan));
    if (request)
        request->binding = name;
    return request;
}
